"""Job: following one job, and taking its result."""

import collections
import contextlib
import dataclasses
import functools
import io
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from oarlock import _download, _records
from oarlock._connection import CALL_SECONDS, Connection, transfer_seconds
from oarlock._defaults import default_address
from oarlock._errors import JobCancelled, JobFailed, JobNotFound, JobRefused, OarlockError, ServiceError
from oarlock._records import EpochResult, Event, JobStatus, LogLine, StateChange
from oarlock_proto.v1 import training_pb2 as pb

if TYPE_CHECKING:
    from oarlock._display import Display
    from oarlock._model import Model

_WEIGHTS_FILE = re.compile(r"(model|checkpoint)-(\d+)\.params")
_LISTINGS = 10
_SCRIPTS_HAVE_NO_MODEL = "A script job has only the files that it wrote. Download them, and call oarlock.Model.load."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    metrics: dict[str, dict[str, float]]
    """The last epoch's, under "train" and "validation"."""
    history: list[EpochResult] = dataclasses.field(repr=False)
    params: dict[str, Any] = dataclasses.field(repr=False)
    """NumPy arrays by name, auxiliary states included. A script job has none: download its files."""
    _symbol_json: str = dataclasses.field(default="", repr=False)

    @functools.cached_property
    def model(self) -> "Model":
        """The trained model, which needs no server. Its custom operators must be registered in this process."""
        if not self._symbol_json:
            raise OarlockError(_SCRIPTS_HAVE_NO_MODEL)
        return _model(self._symbol_json, self.params)


def _model(symbol_json: str, params: dict[str, Any]) -> "Model":
    from oarlock._model import Model
    from oarlock_mx.symbol.symbol import load_json

    return Model(load_json(symbol_json), params)


def command_line(connection: Connection, command: str, id: str) -> str:
    address = ["--address", connection.address] if connection.address != default_address() else []
    return shlex.join(["oarlock", *command.split(), *address, id])


class Job:
    """Made by `Client.submit`, `Client.job` and `Client.jobs`."""

    def __init__(self, connection: Connection, id: str) -> None:
        self._connection = connection
        self.id = id

    def status(self) -> JobStatus:
        return _records.job_status(self._fetch(with_files=True))

    def events(self, follow: bool = True) -> Iterator[Event]:
        """Each `StateChange`, `Progress`, `EpochResult` and `Waiting` from the start; with `follow`, to the end."""
        return (event for _, event in self._timed_events(follow, None if follow else CALL_SECONDS))

    def logs(self, follow: bool = False, tail: int | None = None) -> Iterator[LogLine]:
        """The lines that the workers have printed, or the last `tail` of them; with `follow`, until the job ends."""
        request = pb.StreamLogsRequest(job_id=self.id)
        if tail is not None:
            yield from collections.deque(self._lines(request), tail)
        if follow or tail is None:
            request.follow = follow
            yield from self._lines(request)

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
        arguments: Sequence[str] | None = None,
        restartable: bool | None = None,
    ) -> Self:
        """Queue a job that has ended. What is not given stays as it was.

        A model job goes on from its last checkpoint, and `epochs` counts from its start. A script starts again among
        its stored files, with `arguments` in place of all its own.

        Raises `JobRefused` if it has not ended, has nothing left to train, or does not fit the cluster.
        """
        changes: dict[str, Any] = {
            "epochs": epochs,
            "workers": workers,
            "min_workers": min_workers,
            "priority": priority,
        }
        try:
            request = pb.ResumeJobRequest(job_id=self.id, **changes)
        except (TypeError, ValueError):
            raise JobRefused(f"resume takes whole numbers, and only priority may be negative: {changes}.") from None
        if restartable is not None:
            request.restartable = bool(restartable)
        if arguments is not None:
            if isinstance(arguments, str) or not all(isinstance(word, str) for word in arguments):
                raise JobRefused(f'arguments must be a list of strings, such as ["--lr", "0.1"], not {arguments!r}.')
            request.arguments.CopyFrom(pb.Arguments(words=arguments))
        self._call_once("ResumeJob", request)
        return self

    def delete(self) -> None:
        """Remove the job from the server, with its log and files. Raises `JobRefused` if it has not ended."""
        self._call_once("DeleteJob", pb.DeleteJobRequest(job_id=self.id))

    def wait(self, timeout: float | None = None, progress: bool = True) -> Result:
        """Follow the job to its end, showing `progress` on standard error.

        Raises `JobFailed` or `JobCancelled`; or `TimeoutError` after `timeout` seconds, which leaves the job running.
        """
        with self._detaching():
            with self._display() if progress else contextlib.nullcontext() as display:
                history = self._follow(display.show if display else lambda at, event: None, timeout)
            job = self._succeeded()
            symbol_json, params = self._trained(job) if job.kind == "model" else ("", {})
        metrics = history[-1].metrics if history else {}
        return Result(metrics=metrics, history=history, params=params, _symbol_json=symbol_json)

    def model(self) -> "Model":
        """The latest weights of a model job that has ended: its last checkpoint, if it was cancelled or failed."""
        return _model(*self._saved_model())

    def _saved_model(self) -> tuple[str, dict[str, Any]]:
        if (job := self._fetch()).kind != "model":
            raise OarlockError(_SCRIPTS_HAVE_NO_MODEL)
        return self._trained(job)

    def download(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> list[Path]:
        """Write the job's files into `folder`, each whole or not at all.

        They are the model, the last checkpoint of a job that ended early, or what a script wrote; and
        TensorBoard's file, in a folder of its own. Raises `JobFailed` if the job ended early with nothing but that. A
        job that has not ended gives what is stored so far.

        If the folder has other content under their names, or another job's weights that would be taken for this one's,
        it raises `FileExistsError` and changes nothing. With `overwrite`, such weights are renamed to `*.replaced`.
        """
        job = self._fetch(with_files=True)
        if all(self._is_for_tensorboard(file.name) for file in job.files):
            job = self._succeeded()
        return self._save(job, Path(folder), overwrite)

    def _is_for_tensorboard(self, name: str) -> bool:
        return name.startswith("tensorboard-") and name.endswith(f".{self.id}")

    def _save(self, job: pb.Job, folder: Path, overwrite: bool) -> list[Path]:
        # A local cluster's jobs go with it, which the error may bring about.
        is_last_chance = not self._connection.is_to_standing_server
        for _ in range(_LISTINGS):
            if _records.state_name(job.state) in _records.ENDED_STATES:
                return _download.save(job, folder, self._copy, overwrite, is_last_chance)
            # A running job replaces its files, and deletes its old checkpoints.
            with contextlib.suppress(JobNotFound):
                return _download.save(job, folder, self._receive, overwrite, is_last_chance)
            job = self._fetch(with_files=True)
        raise OarlockError(f"Job {self.id} removes its files faster than they can be downloaded. Wait for it to end.")

    def _fetch(self, with_files: bool = False) -> pb.Job:
        return self._connection.call("GetJob", pb.GetJobRequest(job_id=self.id, with_files=with_files))

    def _call_once(self, method: str, request: Any) -> None:
        """A second call would fail because the first had worked, so the server is waited for beforehand."""
        self._fetch()
        self._connection.call_once(method, request)

    def _lines(self, request: pb.StreamLogsRequest) -> Iterator[LogLine]:
        """This moves `request` on, so that it can be used again for the lines that follow."""
        for chunk in self._connection.follow("StreamLogs", request, None):
            for line in chunk.text.removesuffix("\n").split("\n"):
                yield LogLine(worker=chunk.worker, text=line)

    def _end_of_log(self) -> int:
        collections.deque(self._lines(request := pb.StreamLogsRequest(job_id=self.id)), 0)
        return request.after

    def _timed_events(self, follow: bool, timeout: float | None) -> Iterator[tuple[datetime, Event]]:
        request = pb.StreamEventsRequest(job_id=self.id, follow=follow)
        for message in self._connection.follow("StreamEvents", request, timeout):
            if event := _records.event(message):
                yield message.time.ToDatetime(UTC), event

    def _follow(self, show: Callable[[datetime, Event], object], timeout: float | None) -> list[EpochResult]:
        history, state = [], self.status().state
        try:
            for at, event in self._timed_events(True, timeout):
                show(at, event)
                history += [event] if isinstance(event, EpochResult) else []
                state = event.state if isinstance(event, StateChange) else state
        except TimeoutError:
            if timeout is None:
                raise
            raise TimeoutError(f"Job {self.id} has not ended after {timeout:g} s. It is still {state}.") from None
        return history

    def _display(self, stderr: bool = True) -> "Display":
        from oarlock._display import Display

        return Display(self.id, self._status_now, stderr)

    def _status_now(self) -> JobStatus:
        """This does not wait for a server that has gone."""
        return _records.job_status(self._connection.call_once("GetJob", pb.GetJobRequest(job_id=self.id)))

    @contextlib.contextmanager
    def _detaching(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt as interrupt:
            if self._connection.is_to_standing_server:
                interrupt.add_note(
                    f"Job {self.id} stays on the server.\n"
                    f"  To follow it again:  {self._command('watch')}\n"
                    f"  To cancel it:        {self._command('cancel')}"
                )
            raise

    def _command(self, name: str) -> str:
        return command_line(self._connection, name, self.id)

    def _succeeded(self) -> pb.Job:
        if (job := self._fetch()).state != pb.JOB_STATE_SUCCEEDED:
            raise self._why_no_result(job)
        return job

    def _why_no_result(self, job: pb.Job) -> OarlockError:
        if job.state == pb.JOB_STATE_CANCELLED:
            return JobCancelled(f"Job {self.id} was cancelled.")
        if job.state == pb.JOB_STATE_FAILED:
            failure = _records.failure(job.failure)
            return JobFailed(f"Job {self.id} failed. {failure.message}", failure.worker, failure.traceback)
        return OarlockError(f"Job {self.id} is still {_records.state_name(job.state)}, so it has no model yet.")

    def _trained(self, job: pb.Job) -> tuple[str, dict[str, Any]]:
        """The symbol, as JSON, and the latest weights."""
        from oarlock_jobs.spec.parameters import read_named_params

        files = {file.name: file for file in job.files}
        saved = [match for name in files if (match := _WEIGHTS_FILE.fullmatch(name))]
        # A job that was resumed still lists the model of its earlier end.
        if not saved or _records.state_name(job.state) not in _records.ENDED_STATES:
            raise self._why_no_result(job)
        latest = max(saved, key=lambda match: (match[1] == "checkpoint", int(match[2])))
        self._copy(files[f"{latest[1]}-symbol.json"], symbol := io.BytesIO())
        with tempfile.TemporaryFile() as buffer:
            self._copy(files[latest[0]], buffer)
            return symbol.getvalue().decode(), read_named_params(buffer, latest[0])

    def _copy(self, file: pb.FileInfo, target: BinaryIO) -> None:
        self._receive(file, target)
        if target.tell() != file.size:
            raise ServiceError(f"{file.name} should have {file.size} bytes, but the server sent {target.tell()}.")

    def _receive(self, file: pb.FileInfo, target: BinaryIO) -> None:
        request = pb.DownloadFileRequest(job_id=self.id, name=file.name)

        def copy_from_start() -> None:
            target.seek(0)
            target.truncate()
            for chunk in self._connection.stream_once("DownloadFile", request, transfer_seconds(file.size)):
                target.write(chunk.data)

        self._connection.persisting(copy_from_start)

    def __repr__(self) -> str:
        return f"<oarlock.Job {self.id}>"
