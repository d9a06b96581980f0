"""Client: submitting jobs, and finding them again."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from oarlock import _records
from oarlock._connection import Connection, Tls, transfer_seconds
from oarlock._defaults import DEFAULT_ADDRESS, default_address, default_state
from oarlock._errors import JobNotFound, JobRefused, ServiceError
from oarlock._job import Job
from oarlock._records import User
from oarlock._sweep import Sweep
from oarlock_proto.v1 import training_pb2 as pb

if TYPE_CHECKING:
    from oarlock._environment import Requirements
    from oarlock._packing import Upload

_CONNECT_SECONDS = 10.0


class Client:
    """Made by `oarlock.connect` or `oarlock.local`. Use it in a `with` block, or call `close`."""

    def __init__(self, connection: Connection, on_close: Callable[[], object] = lambda: None) -> None:
        self._connection = connection
        self._on_close = on_close
        self._before_sending: Callable[[Upload], None] = lambda upload: None

    @property
    def address(self) -> str:
        return self._connection.address

    def submit(
        self,
        symbol: Any,
        *,
        train: Any,
        batch_size: int,
        epochs: int = 1,
        validation: Any = None,
        seed: int = 0,
        workers: int | None = None,
        min_workers: int | None = None,
        shards: int | None = None,
        optimizer: Any = "sgd",
        optimizer_params: Mapping[str, Any] | None = None,
        initializer: Any = None,
        metrics: Any = (),
        params: Any = None,
        allow_missing: bool = False,
        allow_extra: bool = False,
        shuffle: bool = True,
        dtype: Any = "float32",
        kvstore: str = "device",
        deterministic: bool = False,
        checkpoint_every: int | None = None,
        stop_at_nan: bool = False,
        profile_steps: int = 0,
        priority: int = 0,
        name: str = "",
        request_id: str | None = None,
        code_dir: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        requirements: "Requirements" = None,
    ) -> Job:
        """Check a model job, upload it, and return once the server has stored it. Raises `JobRefused` if it is wrong.

        `train` and `validation` are each `(inputs, labels)`, as arrays or dicts of arrays by name; one such dict; or a
        source with `__len__` and `read(indices, rng)`. `workers` defaults to all that the cluster has, up to `shards`,
        and `shards` to `workers`. docs/jobs.md describes every argument.
        """
        # Imported late, so that commands which submit nothing start quickly.
        from oarlock._environment import job_environment
        from oarlock._packing import pack
        from oarlock_jobs.spec import arguments
        from oarlock_jobs.spec.recipe import Settings, require_count
        from oarlock_mx.base import MXNetError

        if workers is None:
            workers = max(self._cluster().max_workers, 1)
            workers = min(workers, shards) if isinstance(shards, int) and shards > 0 else workers
        with contextlib.ExitStack() as files:
            try:
                settings = Settings(
                    batch_size=batch_size,
                    epochs=epochs,
                    seed=seed,
                    workers=workers,
                    shards=workers if shards is None else shards,
                    shuffle=bool(shuffle),
                    dtype=arguments.dtype_name(dtype),
                    kvstore=kvstore,
                    deterministic=bool(deterministic),
                    checkpoint_every=checkpoint_every,
                    profile_steps=profile_steps,
                    stop_at_nan=bool(stop_at_nan),
                )
                if min_workers is not None:
                    require_count("min_workers", min_workers, most=workers)
                recipe = arguments.recipe(
                    symbol, train, validation, settings, optimizer, optimizer_params, initializer, metrics
                )
                arguments.set_params(recipe, params, allow_missing, allow_extra)
                recipe.check()
                upload = pack(recipe, name, priority, code_dir, job_environment(env, requirements), files)
                upload.request.min_workers = min_workers or 0
            except (ValueError, TypeError, MXNetError) as error:
                # Where the user's own code raised it, that traceback is worth keeping.
                raise JobRefused(str(error)) from error.__cause__
            return self._send(upload, request_id)

    def submit_script(
        self,
        script: str | os.PathLike[str],
        arguments: Sequence[str] = (),
        *,
        is_module: bool = False,
        workers: int | None = None,
        shards: int | None = None,
        replicas: int = 1,
        restartable: bool = False,
        metrics: Mapping[str, str] | None = None,
        stop_at_nan: bool = False,
        priority: int = 0,
        name: str = "",
        request_id: str | None = None,
        code_dir: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        requirements: "Requirements" = None,
    ) -> Job:
        """Run an MXNet program on the service, in a copy of `code_dir`: by default, the current directory.

        `workers` defaults to `replicas`, and `shards`, the GPUs that the script is shown, to a replica's workers.
        A `restartable` script gives way, and outlives a lost worker or server, by starting again among its files.
        `metrics` has regular expressions, by the name of the figure that each one's group finds in a printed line.
        """
        from oarlock._environment import job_environment
        from oarlock._packing import pack_script
        from oarlock_jobs.spec.patterns import check_patterns

        if isinstance(arguments, str):
            raise JobRefused(f"arguments must be a list of words, such as {arguments.split()}, not one string.")
        with contextlib.ExitStack() as files:
            try:
                job = pb.ScriptJob(
                    is_module=is_module, arguments=list(arguments), replicas=replicas, restartable=bool(restartable)
                )
                check_patterns({} if metrics is None else metrics)
                job.metrics.update(metrics or {})
                request = pb.JobRequest(
                    name=name,
                    priority=priority,
                    workers=replicas if workers is None else workers,
                    shards=shards,
                    stop_at_nan=bool(stop_at_nan),
                    script=job,
                )
                upload = pack_script(request, script, code_dir, job_environment(env, requirements), files)
            except (ValueError, TypeError) as error:
                raise JobRefused(str(error)) from None
            return self._send(upload, request_id)

    def job(self, id: str) -> Job:
        """By its id, or the start of it. Raises `JobNotFound` unless that fits exactly one of the server's jobs."""
        return Job(self._connection, _whole_id("job", id, lambda: Job(self._connection, id)._fetch(), self._listing))

    def jobs(self) -> list[Job]:
        """Every job that the server has, the newest first."""
        return [Job(self._connection, job.id) for job in self._listing()]

    def sweep(
        self,
        job: Any,
        arguments: Sequence[str] = (),
        *,
        vary: Mapping[str, Any],
        minimize: str | None = None,
        maximize: str | None = None,
        trials: int | None = None,
        parallel: int | None = None,
        sweep_seed: int = 0,
        stop_early: bool = False,
        stop_after: int | None = None,
        **options: Any,
    ) -> Sweep:
        """Have the server try a job with many values, and return once it has stored the sweep.

        `job` is a script, with "{NAME}" in its `arguments` and the `options` of `submit_script`; or a model, with those
        of `submit`. `vary` has a list or a `Range` for each name. docs/sweeps.md describes every argument.
        """
        from oarlock import _sweep_plan

        is_script = isinstance(job, str | os.PathLike)
        try:
            counts = {"trials": trials, "parallel": parallel, "sweep_seed": sweep_seed, "stop_after": stop_after}
            plan = _sweep_plan.plan(vary, minimize, maximize, stop_early or stop_after is not None, **counts)
            if arguments and not is_script:
                raise ValueError("arguments are for a script. A model's options go by name.")
            options = options if is_script else _sweep_plan.stand_ins(plan, options)
        except (ValueError, TypeError) as error:
            raise JobRefused(str(error)) from None

        def add_plan(upload: "Upload") -> None:
            upload.plan = plan
            if "optimizer" in vary and not is_script:
                _sweep_plan.keep_only(upload.request.model.optimizer.rule, options.get("optimizer_params") or ())

        # The trials' job is checked and packed as any other is. Sent with a plan, it becomes a sweep.
        sender = Client(self._connection)
        sender._before_sending = add_plan
        sent = sender.submit_script(job, arguments, **options) if is_script else sender.submit(job, **options)
        return Sweep(self._connection, sent.id)

    def find_sweep(self, id: str) -> Sweep:
        """By its id, or the start of it. Raises `JobNotFound` unless that fits exactly one of the server's sweeps."""
        return Sweep(self._connection, _whole_id("sweep", id, Sweep(self._connection, id).status, self._sweep_listing))

    def sweeps(self) -> list[Sweep]:
        """Every sweep that the server has, the newest first."""
        return [Sweep(self._connection, sweep.id) for sweep in self._sweep_listing()]

    def add_user(self, name: str, *, read_only: bool = False, max_workers: int | None = None) -> str:
        """Gives the user's token, which the server does not keep. Only the server's own token manages users."""
        return self._add_user(name, read_only, max_workers)[1]

    def update_user(self, name: str, *, read_only: bool | None = None, max_workers: int | None = None) -> User:
        """What is not given stays as it was. `max_workers=0` lifts the limit."""
        found = (each for each in self.users() if each.name.casefold() == name.casefold())
        if (earlier := next(found, None)) is None:
            raise JobRefused(f"There is no user {name[:80]!r}.")
        read_only = earlier.read_only if read_only is None else read_only
        changed = _user(name, read_only, earlier.max_workers if max_workers is None else max_workers)
        return _records.user(self._connection.call("UpdateUser", changed))

    def users(self) -> list[User]:
        return [*map(_records.user, self._connection.call("ListUsers", pb.ListUsersRequest()).users)]

    def remove_user(self, name: str) -> User:
        """Their token stops working at once. Their jobs stay as they are."""
        return _records.user(self._connection.call_once("RemoveUser", pb.RemoveUserRequest(name=name)))

    def close(self) -> None:
        """A local cluster stops, and its jobs are gone. Those of a standing server go on."""
        self._connection.close()
        self._on_close()

    def _add_user(self, name: str, read_only: bool, max_workers: int | None) -> tuple[User, str]:
        added = self._connection.call_once("AddUser", _user(name, read_only, max_workers))
        return _records.user(added.user), added.token

    def _cluster(self) -> pb.Cluster:
        return self._connection.call("GetCluster", pb.GetClusterRequest())

    def _listing(self) -> Iterator[pb.Job]:
        """A page at a time, without files and tracebacks."""
        return (job for page in self._pages("ListJobs", pb.ListJobsRequest(page_size=500)) for job in page.jobs)

    def _sweep_listing(self) -> Iterator[pb.Sweep]:
        """Without their trials."""
        return (sweep for page in self._pages("ListSweeps", pb.ListSweepsRequest()) for sweep in page.sweeps)

    def _pages(self, method: str, request: pb.ListJobsRequest | pb.ListSweepsRequest) -> Iterator[Any]:
        while True:
            yield (page := self._connection.call(method, request))
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def _send(self, upload: "Upload", request_id: str | None) -> Job:
        if not isinstance(request_id, str | None):
            raise JobRefused(f"request_id must be a string, not {request_id!r}.")
        request = upload.request
        is_recent = request.environment or request.requirements or request.script.restartable
        # An older server would pass over the fields that it does not know.
        if is_recent and not self._cluster().HasField("caller"):
            raise JobRefused(f"The server at {self.address} is too old for env, requirements and restartable.")
        request.request_id = request_id or uuid.uuid4().hex
        connection, seconds = self._connection, transfer_seconds(upload.size)
        self._before_sending(upload)
        method = "SubmitJob" if upload.plan is None else "SubmitSweep"
        stored = connection.persisting(lambda: connection.call_once(method, upload.messages(), seconds))
        return Job(connection, stored.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<oarlock.Client {self.address}>"


def _whole_id(
    kind: str, id: str, fetch: Callable[[], object], listing: Callable[[], Iterable[pb.Job | pb.Sweep]]
) -> str:
    if not isinstance(id, str):
        raise TypeError(f"A {kind}'s id is a string, such as {kind}.id, not {id!r}.")
    if id.isascii() and id.isalnum():
        with contextlib.suppress(JobNotFound):
            fetch()
            return id
    known = list(listing()) if id else []
    if not (fitting := [each.id for each in known if each.id.startswith(id)]):
        named = next((each.id for each in known if each.name == id), None)
        advice = f" {kind.title()}s go by their ids: the newest with that name is {named}." if named else ""
        raise JobNotFound(f"There is no {kind} {id[:80]!r}.{advice}")
    if len(fitting) > 1:
        listed = ", ".join(fitting[:5]) + ", ..." * (len(fitting) > 5)
        raise JobNotFound(f"{len(fitting)} {kind}s start with {id!r}: {listed}. Give more of the id.")
    return fitting[0]


def _user(name: str, read_only: bool, max_workers: int | None) -> pb.User:
    try:
        return pb.User(name=name, read_only=bool(read_only), max_workers=max_workers)
    except (TypeError, ValueError):
        raise JobRefused(f"A user has a name, and a whole number as max_workers: {name!r}, {max_workers!r}.") from None


def connect(
    address: str | None = None, token: str | None = None, *, tls: Tls | None = None, reconnect_seconds: float = 120
) -> Client:
    """A client of a standing server. Raises `ServiceError` at once if it does not answer, or refuses the token.

    The defaults are `OARLOCK_ADDRESS` and `OARLOCK_TOKEN`, and after those what a plain `oarlock serve` uses.
    `tls` is True, False, or the file of a certificate authority to trust. It defaults to `OARLOCK_TLS` ("on", "off" or
    a file), and after that to True for any address but loopback. A server that goes away later is waited for, for
    `reconnect_seconds`.
    """
    address = address or default_address()
    token = token or os.environ.get("OARLOCK_TOKEN")
    if not token and address == DEFAULT_ADDRESS:
        with contextlib.suppress(OSError):
            token = (default_state() / "token").read_text()
    if tls is None and (setting := os.environ.get("OARLOCK_TLS")):
        tls = {"on": True, "off": False}.get(setting, setting)
    connection = Connection(address, (token or "").strip(), tls)
    try:
        connection.call("GetCluster", pb.GetClusterRequest(), _CONNECT_SECONDS)
    except ServiceError:
        connection.close()
        raise
    connection.reconnect_seconds, connection.is_to_standing_server = float(reconnect_seconds), True
    return Client(connection)
