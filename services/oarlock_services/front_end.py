"""The calls of `training.proto`."""

import contextlib
import sqlite3
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import grpc

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_proto.v1.training_pb2_grpc import TrainingServicer
from oarlock_services import translation, uploads
from oarlock_services.dispatcher import Dispatcher
from oarlock_services.store import ENDED, JobStore, UnknownJobError
from oarlock_workers.admission import OBJECTS_FILE, check_job
from oarlock_workers.cluster import Cluster

Context = grpc.ServicerContext
Numbered = TypeVar("Numbered", pb.Event, pb.LogChunk)

_CHUNK = 2**20
_LONGEST_NAME = 200
_LONGEST_DETAILS = 2000
"""A status travels in metadata, which clients cap at 8 KiB."""
_DEFAULT_PAGE, _LARGEST_PAGE = 100, 500


@contextlib.contextmanager
def _as_status(context: Context) -> Iterator[None]:
    try:
        yield
    except UnknownJobError as error:
        context.abort(grpc.StatusCode.NOT_FOUND, str(error))
    except ValueError as error:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:_LONGEST_DETAILS])
    except (OSError, sqlite3.OperationalError) as error:
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"The server's disk failed it: {error}")


class FrontEnd(TrainingServicer):
    def __init__(self, store: JobStore, dispatcher: Dispatcher, cluster: Cluster, max_upload_bytes: int) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._cluster = cluster
        self._max_upload_bytes = max_upload_bytes

    def SubmitJob(self, request_iterator: Iterator[pb.SubmitJobRequest], context: Context) -> pb.Job:
        with _as_status(context), self._store.upload() as folder:
            first = next(request_iterator, None)
            if first is None or not first.HasField("job"):
                raise ValueError("The first message must be the JobRequest.")
            request = first.job
            if len(request.name) > _LONGEST_NAME or not request.name.isprintable():
                raise ValueError(f"A job's name is one line of at most {_LONGEST_NAME} characters.")
            uploads.check_manifest(request.files)
            spec = translation.job_spec(request)
            self._refuse_if_impossible(request, context)
            uploads.receive(request.files, request_iterator, folder)
            check_job(spec, folder)
            job = self._store.add(request, folder)
        self._dispatcher.enqueue(job)
        return self._dispatcher.explained(job)

    def _refuse_if_impossible(self, request: pb.JobRequest, context: Context) -> None:
        capacity, own_python = self._dispatcher.capacity, f"{sys.version_info.major}.{sys.version_info.minor}"
        if request.workers > capacity:
            unit = "GPU workers" if self._cluster.device == "gpu" else "CPU workers"
            shards = request.shards or request.workers
            advice = f" Submit with workers={capacity} and shards={shards} for the same result." if capacity else ""
            message = f"Job asks for {request.workers} {unit}; the cluster has {capacity}.{advice}"
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, message)
        if request.model.kvstore == "nccl" and not self._cluster.has_a_card_for_each:
            message = f"kvstore='nccl' needs a GPU for each worker, and the cluster has {self._cluster.describe()}."
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, message)
        if any(file.name == OBJECTS_FILE for file in request.files) and request.python_version != own_python:
            message = (
                f"The job's code was pickled by Python {request.python_version[:20]}, but workers run {own_python}."
            )
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, message)
        if (size := sum(file.size for file in request.files)) > self._max_upload_bytes:
            message = (
                f"The job's files have {size} bytes, and the server's --max-upload allows {self._max_upload_bytes}."
            )
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, message)

    def GetJob(self, request: pb.GetJobRequest, context: Context) -> pb.Job:
        with _as_status(context):
            return self._dispatcher.explained(self._store.job(request.job_id))

    def ListJobs(self, request: pb.ListJobsRequest, context: Context) -> pb.ListJobsResponse:
        if request.page_token and not (request.page_token.isdecimal() and len(request.page_token) < 20):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "page_token must come from an earlier response.")
        size = min(request.page_size or _DEFAULT_PAGE, _LARGEST_PAGE)
        found = self._store.page(int(request.page_token) if request.page_token else None, size + 1)
        for _, job in found:
            job.ClearField("files")
            if job.HasField("failure"):
                job.failure.ClearField("traceback")
        return pb.ListJobsResponse(
            jobs=[self._dispatcher.explained(job) for _, job in found[:size]],
            next_page_token=str(found[size - 1][0]) if len(found) > size else "",
        )

    def CancelJob(self, request: pb.CancelJobRequest, context: Context) -> pb.Job:
        with _as_status(context):
            self._dispatcher.cancel(request.job_id)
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
        with _as_status(context):
            while context.is_active():
                # In this order, nothing that is written between the three reads can be missed.
                seen = self._store.version
                ended = self._store.job(request.job_id).state in ENDED
                if messages := read(request.job_id, after):
                    yield from messages
                    after = messages[-1].sequence
                elif ended or not request.follow:
                    return
                else:
                    self._store.wait_for_change(seen, timeout=1.0)

    def DownloadFile(self, request: pb.DownloadFileRequest, context: Context) -> Iterator[pb.FileChunk]:
        with _as_status(context):
            job = self._store.job(request.job_id)
            if request.name not in [file.name for file in job.files]:
                context.abort(grpc.StatusCode.NOT_FOUND, f"Job {job.id} has no file {request.name[:80]!r}.")
            with (self._store.outputs(job.id) / request.name).open("rb") as file:
                while data := file.read(_CHUNK):
                    yield pb.FileChunk(name=request.name, data=data)

    def GetCluster(self, request: pb.GetClusterRequest, context: Context) -> pb.Cluster:
        dispatcher = self._dispatcher
        return pb.Cluster(
            device=self._cluster.device, workers=dispatcher.capacity, free_workers=dispatcher.free_workers
        )
