"""Putting the service together, and taking it apart in the right order."""

import contextlib
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from oarlock_jobs.spec.limits import Limits
from oarlock_proto.v1 import training_pb2, training_pb2_grpc
from oarlock_services.monitoring import listener, prometheus, routes
from oarlock_services.monitoring.views import Views
from oarlock_services.rpc import access
from oarlock_services.rpc.front_end import FrontEnd
from oarlock_services.scheduling.dispatcher import Dispatcher
from oarlock_services.settings import ServerSettings, StartupError
from oarlock_services.store.database import JobStore
from oarlock_services.store.users import Users
from oarlock_services.sweeps.sweeper import Sweeper
from oarlock_workers.cluster import hiding
from oarlock_workers.cluster import ray_cluster as clusters

SERVICE_NAME = training_pb2.DESCRIPTOR.services_by_name["Training"].full_name
_CALLS_BESIDES_STREAMS = 64
"""Each call holds a thread. These are kept from streams, so that a crowd of watchers cannot lock out a cancel."""
_SHUTDOWN_GRACE = 10.0
_OPTIONS = [
    # Otherwise a second server would share the port without a word.
    ("grpc.so_reuseport", 0),
    # Pings in both directions end the calls of a peer that has vanished.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]


@contextlib.contextmanager
def serving(settings: ServerSettings, token: str) -> Iterator[tuple[str, clusters.RayCluster]]:
    """Gives the address, and the cluster. Whatever can be refused is, before Ray takes seconds to start."""
    tls = access.load_tls(settings.tls_cert, settings.tls_key)
    may_leave_host = settings.allow_plaintext or tls is not None
    host = access.check_listen_address(settings.listen, may_leave_host)
    is_local = settings.parent_socket is not None
    dashboard = None if is_local else listener.chosen_address(settings.dashboard, settings.listen, may_leave_host)
    state, limits = Path(settings.state).absolute(), Limits(**settings.limits)
    with contextlib.ExitStack() as stack:
        try:
            store = stack.enter_context(contextlib.closing(JobStore(state)))
            tokens = access.Tokens(token or access.stored_token(state), Users(store))
        except OSError as error:
            raise StartupError(f"Cannot keep jobs in {state}: {error.strerror}.") from None
        calls = limits.streams + _CALLS_BESIDES_STREAMS
        threads, interceptor = ThreadPoolExecutor(calls, "call"), access.TokenInterceptor(tokens)
        server = grpc.server(threads, interceptors=[interceptor], options=_OPTIONS, maximum_concurrent_rpcs=calls)
        try:
            listen = settings.listen
            port = server.add_secure_port(listen, tls.for_grpc) if tls else server.add_insecure_port(listen)
        except RuntimeError:
            raise StartupError(f"Cannot listen on {settings.listen}. Is another server using that port?") from None
        web_port = stack.enter_context(listener.bound(*dashboard)) if dashboard else None

        cluster = stack.enter_context(contextlib.closing(_cluster(settings, state, store.files.lent)))
        dispatcher = Dispatcher(store, cluster, limits, tokens.users)
        # Jobs end before the streams do, so that those who are watching learn why.
        stack.callback(lambda: server.stop(grace=1).wait())
        # A local cluster's jobs are deleted with it, so they need no checkpoint.
        stack.callback(dispatcher.close, 0 if is_local else _SHUTDOWN_GRACE)
        stack.enter_context((sweeper := Sweeper(store, dispatcher, limits)).running())

        front_end = FrontEnd(store, dispatcher, cluster, limits, tokens, sweeper)
        training_pb2_grpc.add_TrainingServicer_to_server(front_end, server)
        checks = health.HealthServicer()
        checks.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        stack.callback(checks.enter_graceful_shutdown)
        reflection.enable_server_reflection([SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        server.start()
        if dashboard and web_port:
            views, registry = Views(store, dispatcher, cluster.device), prometheus.registry(store, dispatcher)
            app = routes.application(views, registry, tokens, front_end.control, store)
            stack.enter_context(listener.serving(app, web_port, tls.for_http if tls else None))
            scheme = "https" if tls else "http"
            logging.info("The dashboard is at %s://%s:%s/", scheme, dashboard[0], web_port.getsockname()[1])
        yield f"{host}:{port}", cluster


def _cluster(settings: ServerSettings, state: Path, lent: Path) -> clusters.RayCluster:
    try:
        if settings.ray_address:
            return clusters.join(settings.ray_address, settings.device, settings.max_workers)
        wrapper: list[str] = []
        # The jobs of `local()` are its one user's.
        if settings.parent_socket is None:
            try:
                wrapper = hiding.wrapper([state, *map(Path, filter(None, [settings.tls_key]))], [lent])
            except hiding.CannotHideError as error:
                logging.warning("Jobs can read %s, since this host does not let it be hidden: %s", state, error)
        return clusters.start_local(settings.workers, settings.device, keeps_standby=True, wrapper=wrapper)
    except clusters.ClusterError as error:
        raise StartupError(str(error)) from None
