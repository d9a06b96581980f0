"""Job: following one job, and taking its result."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Self

from oarlock import _records
from oarlock._connection import CALL_SECONDS, Connection, transfer_seconds
from oarlock._errors import JobCancelled, JobFailed, JobRefused, OarlockError, ServiceError
from oarlock._records import EpochResult, Event, JobStatus, LogLine, StateChange
from oarlock_proto.v1 import training_pb2 as pb


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    metrics: dict[str, dict[str, float]]
    """The last epoch's, under "train" and "validation"."""
    history: list[EpochResult] = dataclasses.field(repr=False)
    params: dict[str, Any] = dataclasses.field(repr=False)
    """NumPy arrays by name, auxiliary states included. A script job has none: download its files."""


class Job:
    """Made by `Client.submit`, `Client.job` and `Client.jobs`."""

    def __init__(self, connection: Connection, id: str) -> None:
        self._connection = connection
        self.id = id

    def status(self) -> JobStatus:
        return _records.job_status(self._fetch())

    def events(self, follow: bool = True) -> Iterator[Event]:
        """Each `StateChange`, `Progress` and `EpochResult` from the start; with `follow`, until the job ends."""
        return self._events(follow, None if follow else CALL_SECONDS)

    def logs(self, follow: bool = False) -> Iterator[LogLine]:
        """The lines that the workers have printed; with `follow`, until the job ends."""
        request = pb.StreamLogsRequest(job_id=self.id, follow=follow)
        for chunk in self._connection.follow("StreamLogs", request, None):
            for line in chunk.text.removesuffix("\n").split("\n"):
                yield LogLine(worker=chunk.worker, text=line)

    def cancel(self) -> JobStatus:
        """Stop the job and free its workers. One that has already ended stays as it is."""
        return _records.job_status(self._connection.call("CancelJob", pb.CancelJobRequest(job_id=self.id)))

    def resume(
        self,
        *,
        epochs: int | None = None,
        workers: int | None = None,
        min_workers: int | None = None,
        priority: int | None = None,
    ) -> Self:
        """Queue a model job that has ended, to go on from its last checkpoint. `epochs` counts from the job's start.

        Raises `JobRefused` if it has not ended, has nothing left to train, or does not fit the cluster.
        """
        try:
            changes = {"epochs": epochs, "workers": workers, "min_workers": min_workers, "priority": priority}
            request = pb.ResumeJobRequest(job_id=self.id, **changes)
        except (TypeError, ValueError):
            raise JobRefused(f"resume takes whole numbers, and only priority may be negative: {changes}.") from None
        self._call_once("ResumeJob", request)
        return self

    def delete(self) -> None:
        """Remove the job from the server, with its log and files. Raises `JobRefused` if it has not ended."""
        self._call_once("DeleteJob", pb.DeleteJobRequest(job_id=self.id))

    def wait(self, timeout: float | None = None, progress: bool = True) -> Result:
        """Follow the job to its end, showing `progress` on standard error.

        Raises `JobFailed` or `JobCancelled`; or `TimeoutError` after `timeout` seconds, which leaves the job running.
        """
        from oarlock._display import Display

        history, state = [], self.status().state
        try:
            with Display(self.id, enabled=progress) as display:
                for event in self._events(True, timeout):
                    display.show(event)
                    history += [event] if isinstance(event, EpochResult) else []
                    state = event.state if isinstance(event, StateChange) else state
        except TimeoutError:
            if timeout is None:
                raise
            raise TimeoutError(f"Job {self.id} has not ended after {timeout:g} s. It is still {state}.") from None
        job = self._succeeded()
        return Result(metrics=history[-1].metrics if history else {}, history=history, params=self._params(job))

    def download(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the job's files into `folder`, each whole or not at all.

        They are the model, the last checkpoint of a job that ended early, or what a script wrote.
        """
        from oarlock_mx._jobs.files import replacing

        job, folder = self._fetch(), Path(folder)
        job = job if job.files else self._succeeded()
        paths = [folder / file.name for file in job.files]
        if outside := [
            path for path in paths if not Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder))
        ]:
            raise ServiceError(f"The server named a file outside the folder: {outside[0]}")
        for path, file in zip(paths, job.files):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as target:
                self._copy(file, target)
        return paths

    def _fetch(self) -> pb.Job:
        return self._connection.call("GetJob", pb.GetJobRequest(job_id=self.id))

    def _call_once(self, method: str, request: Any) -> None:
        """A second call would fail because the first had worked, so the server is waited for beforehand."""
        self._fetch()
        self._connection.call_once(method, request)

    def _events(self, follow: bool, timeout: float | None) -> Iterator[Event]:
        messages = self._connection.follow(
            "StreamEvents", pb.StreamEventsRequest(job_id=self.id, follow=follow), timeout
        )
        return (event for event in map(_records.event, messages) if event)

    def _succeeded(self) -> pb.Job:
        job = self._fetch()
        if job.state == pb.JOB_STATE_CANCELLED:
            raise JobCancelled(f"Job {self.id} was cancelled.")
        if job.state == pb.JOB_STATE_FAILED:
            worker = job.failure.worker if job.failure.HasField("worker") else None
            raise JobFailed(f"Job {self.id} failed. {job.failure.message}", worker, job.failure.traceback)
        if job.state != pb.JOB_STATE_SUCCEEDED:
            raise OarlockError(f"Job {self.id} is still {_records.state_name(job.state)}, so it has no model yet.")
        return job

    def _params(self, job: pb.Job) -> dict[str, Any]:
        from oarlock_mx._jobs.files import read_named_params

        if job.kind != "model":
            return {}
        file = next(file for file in job.files if file.name == f"model-{job.last_epoch.epoch:04d}.params")
        with tempfile.TemporaryFile() as buffer:
            self._copy(file, buffer)
            return read_named_params(buffer, file.name)

    def _copy(self, file: pb.FileInfo, target: BinaryIO) -> None:
        request = pb.DownloadFileRequest(job_id=self.id, name=file.name)

        def copy_from_start() -> None:
            target.seek(0)
            for chunk in self._connection.stream_once("DownloadFile", request, transfer_seconds(file.size)):
                target.write(chunk.data)

        self._connection.persisting(copy_from_start)
        if target.tell() != file.size:
            raise ServiceError(f"{file.name} should have {file.size} bytes, but the server sent {target.tell()}.")

    def __repr__(self) -> str:
        return f"<oarlock.Job {self.id}>"
