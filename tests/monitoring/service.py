"""The dashboard over a real store and dispatcher, on a cluster with no workers: jobs do what the test records."""

import contextlib
import http.client
import json
from types import SimpleNamespace

from oarlock_jobs.spec.limits import Limits
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.monitoring import listener, prometheus, routes
from oarlock_services.monitoring.views import Views
from oarlock_services.rpc.access import Tokens
from oarlock_services.scheduling.dispatcher import Dispatcher
from oarlock_services.store.database import JobStore
from oarlock_services.store.users import Users
from oarlock_workers.cluster.ray_cluster import RayCluster
from tests.support.ray_cluster import TOKEN


class EmptyCluster(RayCluster):
    def capacity(self):
        return 0


def open_store(folder):
    store = JobStore(folder)
    store._writer.execute("PRAGMA synchronous = OFF")
    return store


def add_job(store, name="", state=None, workers=1, priority=0, script=None, **fields):
    kind = {"script": script} if script else {"model": pb.ModelJob()}
    request = pb.JobRequest(name=name, workers=workers, shards=workers, priority=priority, **kind)
    with store.files.temporary() as folder:
        job = store.add(request, folder)
    if state:
        store.record(job.id, pb.Event(state=pb.StateChange(state=state)), **fields)
    return job.id


def record_step(store, job_id, step, loss=1.0, metric="loss"):
    seconds = [pb.Metric(name="data", value=0.001), pb.Metric(name="compute", value=0.003)]
    progress = pb.Progress(epoch=1, epochs=1, step=step, steps=10**6, rows_per_second=50, step_seconds=seconds)
    progress.metrics.add(name=metric, value=loss)
    store.record(job_id, pb.Event(progress=progress))


@contextlib.contextmanager
def idle_service(folder):
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(contextlib.closing(open_store(folder)))
        dispatcher = Dispatcher(store, EmptyCluster("cpu"), Limits(), users := Users(store))
        stack.callback(dispatcher.close, 0)
        tokens = Tokens(TOKEN, users)
        app = routes.application(Views(store, dispatcher, "cpu"), prometheus.registry(store, dispatcher), tokens)
        bound = stack.enter_context(listener.bound("127.0.0.1", 0))
        stack.enter_context(listener.serving(app, bound, None))
        port = bound.getsockname()[1]
        yield SimpleNamespace(store=store, dispatcher=dispatcher, port=port, url=f"http://127.0.0.1:{port}/")


def fetch(port, path, token=TOKEN, method="GET", tls=None):
    kind, options = (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
    with contextlib.closing(kind("127.0.0.1", port, timeout=30, **options)) as connection:
        connection.request(method, path, headers={"Authorization": f"Bearer {token}"} if token else {})
        response = connection.getresponse()
        return SimpleNamespace(status=response.status, headers=response.headers, text=response.read().decode())


def ask(port, path):
    response = fetch(port, f"/api/{path}")
    assert response.status == 200, response.text
    return json.loads(response.text, parse_constant=_not_json)


def _not_json(word):
    raise AssertionError(f"No browser can parse {word}.")
