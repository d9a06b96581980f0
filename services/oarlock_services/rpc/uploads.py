"""Receiving a job's files."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from oarlock_proto.v1 import training_pb2 as pb

MOST_FILES = 1024
LONGEST_SILENCE = 300.0
_FILE_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,127}")


@contextlib.contextmanager
def without_stalls(
    parts: Iterable[pb.SubmitJobRequest], cancel: Callable[[], object]
) -> Iterator[Iterator[pb.SubmitJobRequest]]:
    """Pass the parts on, but cut off a client that stops sending, since it holds a thread and disk space."""
    done, last_heard = threading.Event(), time.monotonic()

    def heard() -> Iterator[pb.SubmitJobRequest]:
        nonlocal last_heard
        for part in parts:
            last_heard = time.monotonic()
            yield part
        done.set()

    def watch() -> None:
        while not done.wait(last_heard + LONGEST_SILENCE - time.monotonic()):
            if time.monotonic() - last_heard >= LONGEST_SILENCE:
                cancel()
                return

    threading.Thread(target=watch, name="upload", daemon=True).start()
    try:
        yield heard()
    finally:
        done.set()


def check_manifest(files: Sequence[pb.FileInfo]) -> None:
    if len(files) > MOST_FILES:
        raise ValueError(f"A job may have {MOST_FILES} files, and this one has {len(files)}.")
    for file in files:
        if not _FILE_NAME.fullmatch(file.name):
            raise ValueError(f"{file.name[:80]!r} cannot name a file: use letters, digits, '_', '-' and '.'.")
    if len({file.name for file in files}) != len(files):
        raise ValueError("Two of the job's files have the same name.")


def receive(files: Sequence[pb.FileInfo], parts: Iterable[pb.SubmitJobRequest], folder: Path) -> None:
    """Write the chunks to `folder`, and raise ValueError unless they make up exactly the files announced."""
    remaining = {file.name: file.size for file in files}
    for name in remaining:
        (folder / name).touch(0o600)
    for part in parts:
        name, data = part.chunk.name, part.chunk.data
        if name not in remaining:
            raise ValueError(f"A chunk is for {name[:80]!r}, which is not among the job's files.")
        remaining[name] -= len(data)
        if remaining[name] < 0:
            raise ValueError(f"{name} is longer than its announced size.")
        with (folder / name).open("ab") as file:
            file.write(data)
    for name, missing in remaining.items():
        if missing:
            raise ValueError(f"The upload ended {missing} bytes short of the end of {name}.")
