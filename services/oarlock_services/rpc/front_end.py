"""The calls of `training.proto`."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import grpc

from oarlock_jobs.spec.admission import OverLimitError
from oarlock_jobs.spec.limits import Limits
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_proto.v1.training_pb2_grpc import TrainingServicer
from oarlock_services.rpc import access, uploads
from oarlock_services.rpc.control import JobControl
from oarlock_services.rpc.intake import Intake
from oarlock_services.rpc.refusals import refusal
from oarlock_services.scheduling.dispatcher import Dispatcher
from oarlock_services.store.database import JobStore
from oarlock_services.store.records import ENDED
from oarlock_services.sweeps.sweeper import Sweeper
from oarlock_workers.cluster.ray_cluster import RayCluster

Context = grpc.ServicerContext
Numbered = TypeVar("Numbered", pb.Event, pb.LogChunk)
Listed = TypeVar("Listed", pb.Job, pb.Sweep)

_CHUNK = 2**20
_LONGEST_SLEEP = 30.0
_DETAILS_BYTES = 2000
"""A status travels in metadata, which clients cap at 8 KiB, and a byte that is not ASCII takes three there."""
_DEFAULT_PAGE, _LARGEST_PAGE = 100, 500


@contextlib.contextmanager
def _as_status(context: Context) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (refused := refusal(error)) is None:
            raise
        context.abort(refused[0], refused[1].encode()[:_DETAILS_BYTES].decode(errors="ignore"))


def _page(
    read: Callable[[int | None, int], list[tuple[int, Listed]]],
    request: pb.ListJobsRequest | pb.ListSweepsRequest,
    context: Context,
) -> tuple[list[Listed], str]:
    """With the next page's token."""
    if request.page_token and not (request.page_token.isdecimal() and len(request.page_token) < 20):
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "page_token must come from an earlier response.")
    size = min(request.page_size or _DEFAULT_PAGE, _LARGEST_PAGE)
    found = read(int(request.page_token) if request.page_token else None, size + 1)
    return [each for _, each in found[:size]], str(found[size - 1][0]) if len(found) > size else ""


def _cut(job: pb.Job) -> pb.Job:
    """Without what may be long."""
    job.ClearField("files")
    job.ClearField("requirements")
    if job.model.HasField("optimizer"):
        job.model.optimizer.ClearField("lr_mult")
        job.model.optimizer.ClearField("wd_mult")
    if job.HasField("failure"):
        job.failure.ClearField("traceback")
    return job


class FrontEnd(TrainingServicer):
    def __init__(
        self,
        store: JobStore,
        dispatcher: Dispatcher,
        cluster: RayCluster,
        limits: Limits,
        tokens: access.Tokens,
        sweeper: Sweeper,
    ) -> None:
        self._store = store
        self._tokens, self._users = tokens, tokens.users
        self._dispatcher = dispatcher
        self._sweeps = sweeper.sweeps
        self._cluster = cluster
        self._intake = Intake(store, dispatcher, cluster, limits)
        self.control = JobControl(store, dispatcher, self._intake, sweeper)
        self._most_streams = limits.streams
        self._streams = threading.Semaphore(limits.streams)

    def SubmitJob(self, request_iterator: Iterator[pb.SubmitJobRequest], context: Context) -> pb.Job:
        with _as_status(context), uploads.without_stalls(request_iterator, context.cancel) as parts:
            access.require_writer(caller := self._caller(context))
            return self._dispatcher.explained(self._intake.submit(parts, caller.name))

    def ResumeJob(self, request: pb.ResumeJobRequest, context: Context) -> pb.Job:
        with _as_status(context):
            self.control.resume(self._caller(context), request)
            return self._dispatcher.explained(self._store.job(request.job_id))

    def DeleteJob(self, request: pb.DeleteJobRequest, context: Context) -> pb.DeleteJobResponse:
        with _as_status(context):
            self.control.delete(self._caller(context), request.job_id)
            return pb.DeleteJobResponse()

    def GetJob(self, request: pb.GetJobRequest, context: Context) -> pb.Job:
        with _as_status(context):
            read = self._store.job_with_files if request.with_files else self._store.job
            return self._dispatcher.explained(read(request.job_id))

    def ListJobs(self, request: pb.ListJobsRequest, context: Context) -> pb.ListJobsResponse:
        jobs, token = _page(self._store.page, request, context)
        return pb.ListJobsResponse(jobs=[self._dispatcher.explained(_cut(job)) for job in jobs], next_page_token=token)

    def CancelJob(self, request: pb.CancelJobRequest, context: Context) -> pb.Job:
        with _as_status(context):
            self.control.cancel(self._caller(context), request.job_id)
            return self._store.job(request.job_id)

    def StreamEvents(self, request: pb.StreamEventsRequest, context: Context) -> Iterator[pb.Event]:
        return self._stream(self._store.events, request, context)

    def StreamLogs(self, request: pb.StreamLogsRequest, context: Context) -> Iterator[pb.LogChunk]:
        return self._stream(self._store.logs, request, context)

    def _stream(
        self,
        read: Callable[[str, int], Sequence[Numbered]],
        request: pb.StreamEventsRequest | pb.StreamLogsRequest,
        context: Context,
    ) -> Iterator[Numbered]:
        after = request.after
        with _as_status(context), self._as_stream(), self._store.watching(request.job_id) as changed:
            context.add_callback(changed.set)
            while True:
                # In this order, nothing that happens between these reads can be missed.
                changed.clear()
                if not context.is_active():
                    return
                # Its user may have been removed.
                self._caller(context)
                ended = self._store.job(request.job_id).state in ENDED
                if messages := read(request.job_id, after):
                    yield from messages
                    after = messages[-1].sequence
                elif ended or not request.follow:
                    return
                else:
                    changed.wait(_LONGEST_SLEEP)

    @contextlib.contextmanager
    def _as_stream(self) -> Iterator[None]:
        if not self._streams.acquire(blocking=False):
            raise OverLimitError(f"The server's --max-streams allows {self._most_streams} streams, and all are open.")
        try:
            yield
        finally:
            self._streams.release()

    def DownloadFile(self, request: pb.DownloadFileRequest, context: Context) -> Iterator[pb.FileChunk]:
        with _as_status(context), self._as_stream(), self._store.open_output(request.job_id, request.name) as file:
            while data := file.read(_CHUNK):
                yield pb.FileChunk(name=request.name, data=data)

    def GetCluster(self, request: pb.GetClusterRequest, context: Context) -> pb.Cluster:
        dispatcher, caller = self._dispatcher, self._caller(context)
        return pb.Cluster(
            device=self._cluster.device,
            workers=dispatcher.capacity,
            free_workers=dispatcher.free_workers,
            max_workers=min(dispatcher.max_workers, caller.max_workers or dispatcher.max_workers),
            caller=caller,
            hides_state=self._cluster.hides_state,
        )

    def SubmitSweep(self, request_iterator: Iterator[pb.SubmitJobRequest], context: Context) -> pb.Sweep:
        with _as_status(context), uploads.without_stalls(request_iterator, context.cancel) as parts:
            access.require_writer(caller := self._caller(context))
            return self._intake.submit_sweep(parts, caller.name)

    def GetSweep(self, request: pb.GetSweepRequest, context: Context) -> pb.Sweep:
        with _as_status(context):
            return self._sweeps.sweep(request.sweep_id)

    def ListSweeps(self, request: pb.ListSweepsRequest, context: Context) -> pb.ListSweepsResponse:
        sweeps, token = _page(self._sweeps.page, request, context)
        for sweep in sweeps:
            _cut(sweep.job)
        return pb.ListSweepsResponse(sweeps=sweeps, next_page_token=token)

    def CancelSweep(self, request: pb.CancelSweepRequest, context: Context) -> pb.Sweep:
        with _as_status(context):
            self.control.cancel_sweep(self._caller(context), request.sweep_id)
            return self._sweeps.sweep(request.sweep_id)

    def DeleteSweep(self, request: pb.DeleteSweepRequest, context: Context) -> pb.DeleteSweepResponse:
        with _as_status(context):
            self.control.delete_sweep(self._caller(context), request.sweep_id, request.keep_jobs)
            return pb.DeleteSweepResponse()

    def AddUser(self, request: pb.User, context: Context) -> pb.AddUserResponse:
        with self._managing_users(context):
            return pb.AddUserResponse(token=self._users.add(request), user=request)

    def UpdateUser(self, request: pb.User, context: Context) -> pb.User:
        with self._managing_users(context):
            return self._users.update(request)

    def ListUsers(self, request: pb.ListUsersRequest, context: Context) -> pb.ListUsersResponse:
        with self._managing_users(context):
            return pb.ListUsersResponse(users=self._users.listed())

    def RemoveUser(self, request: pb.RemoveUserRequest, context: Context) -> pb.User:
        with self._managing_users(context):
            return self._users.remove(request.name)

    @contextlib.contextmanager
    def _managing_users(self, context: Context) -> Iterator[None]:
        with _as_status(context):
            access.require_server_token(self._caller(context))
            yield

    def _caller(self, context: Context) -> pb.User:
        header = dict(context.invocation_metadata()).get("authorization", "")
        if (caller := self._tokens.caller(str(header))) is None:
            access.refuse(None, context)
        return caller
