"""A job's TensorBoard file, among its outputs.

Its bytes follow from the job's events alone. So each attempt writes it from the start, over what is there: that mends
whatever a killed server left, and a TensorBoard that follows the file sees it only grow.
"""

import contextlib
import logging
import os
import re
from pathlib import Path
from typing import BinaryIO

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.monitoring.readings import Reading, Readings
from oarlock_services.store.database import JobStore


class EventFile:
    """It raises nothing. After an error it rests, and the job's next attempt tries again."""

    def __init__(self, store: JobStore, job_id: str) -> None:
        self._store = store
        self._job_id = job_id
        self._readings = Readings(store, job_id)
        self._file: BinaryIO | None = None
        self._has_failed = False

    def catch_up(self) -> None:
        if self._has_failed:
            return
        try:
            for reading in self._readings.new():
                self._file = self._file or self._open()
                RecordWriter(self._file).write(_event(reading).SerializeToString())
            if self._file:
                self._file.truncate()
        except Exception as error:
            logging.warning("Job %s goes on without its TensorBoard file: %s", self._job_id, error)
            self._has_failed = True

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()

    def _open(self) -> BinaryIO:
        job = self._store.job(self._job_id)
        path = self._store.files.of(job.id).outputs / _name(job)
        path.parent.mkdir(exist_ok=True)
        file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb")
        first = Event(wall_time=job.submitted_at.seconds, file_version="brain.Event:2")
        RecordWriter(file).write(first.SerializeToString())
        return file


def _name(job: pb.Job) -> Path:
    """TensorBoard calls a run by its folder."""
    label = "-".join(re.findall(r"\w+", job.name))[:48] or job.id
    return Path(f"tensorboard-{label}", f"events.out.tfevents.{job.submitted_at.seconds}.{job.id}")


def _event(reading: Reading) -> Event:
    event = Event(wall_time=reading.time, step=reading.x)
    for tag, value in reading.values.items():
        event.summary.value.add(tag=tag, simple_value=value)
    return event
