"""Copying what a script writes from its nodes to the job store: while it runs, when it ends, and if need be later.

A record beside the job's files names each working folder until that has been stored and removed. So a later server,
or a later try, can do what this one could not. A script that starts again gets its stored files back.
"""

import contextlib
import dataclasses
import json
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import ray

from oarlock_engine.support.atomic import replacing
from oarlock_workers.actors.scratch import WorkerLocation
from oarlock_workers.cluster import processes
from oarlock_workers.cluster.nodes import find_node, on_node
from oarlock_workers.group.stored_folder import StoredFile, StoredFolder
from oarlock_workers.scripts import working_folder
from oarlock_workers.scripts.working_folder import Piece, Stamp

_CHUNK, _MOST_PIECES = 8 * 2**20, 500
_CALL_SECONDS = 120.0
_PAUSE_SECONDS, _LONGEST_UNSETTLED_SECONDS = 1.0, 5.0
_ERRORS = (OSError, ray.exceptions.RayError)
T = TypeVar("T")


@dataclasses.dataclass
class _WorkingFolder:
    """One node's working folder."""

    node: str
    host: str
    folder: str
    mark: str
    prefix: str
    """Put before the names of its files among the job's outputs."""
    stored: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The stamps of what the store has."""
    has_ended_well: bool = False
    is_superseded: bool = False
    """The script has started again without what is left in it, which is therefore stored apart."""

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname() and os.access(self.folder, os.R_OK | os.W_OK | os.X_OK)

    def call(self, function: Callable[..., Any], *arguments: Any, seconds: float = _CALL_SECONDS) -> Any:
        if self.is_here:
            return function(*arguments)
        if (node := find_node(self.node, self.host)) is None:
            raise ConnectionError("its node is not in the cluster")
        return ray.get(on_node(node, function, *arguments), timeout=seconds)


class _ChangedError(OSError):
    pass


class ScriptOutputs:
    def __init__(self, record: Path, outputs: Path, room: Callable[[], int], servers_own: str) -> None:
        """`room` gives the bytes that the store can still take. `servers_own` is as for `StoredFolder`."""
        self.has_stored = False
        """Whether the script has written anything since it began."""
        self._stored = StoredFolder(record.with_name("folders.json"), outputs, servers_own)
        self._record = record
        self._outputs = outputs
        self._room = room
        self._sources: list[_WorkingFolder] = []
        self._superseded: list[_WorkingFolder] = []
        self._interrupted = threading.Event()
        self._unsettled: dict[str, dict[str, float]] = {}
        """By folder, since when each file has been waited for."""
        with contextlib.suppress(FileNotFoundError):
            for source in (_WorkingFolder(**fields) for fields in json.loads(record.read_text())):
                (self._superseded if source.is_superseded else self._sources).append(source)

    def begin(self, locations: Mapping[int, WorkerLocation], attempt: int) -> None:
        """`locations` are of the first worker on each node, by its rank. Call this before their folders are made."""
        self.end_processes()
        self.finish()
        for source in self._sources:
            self._stored.note_lost(apart := f"attempt-{attempt - 1}/")
            self._superseded.append(dataclasses.replace(source, prefix=apart + source.prefix, is_superseded=True))
        self.has_stored = False
        self._sources = [
            _WorkingFolder(
                location.node,
                location.host,
                str(location.working_folder),
                location.mark,
                f"worker-{rank}/" if rank else "",
            )
            for rank, location in locations.items()
        ]
        self._save()

    def restore(self, is_called_off: Callable[[], bool]) -> None:
        """Once the folders are made. Nothing is stored from one, or removed for lack of it there, until it is whole."""
        placement = [source.prefix for source in self._sources]
        for source in self._sources:
            files = self._stored.files_for(source.prefix, placement)
            for batch in _batches(_pieces(files), lambda piece: len(piece.data)):
                if is_called_off():
                    return
                source.call(working_folder.write, Path(source.folder), batch)
            outputs = [name for name in files if self._stored.has_file(source.prefix, name)]
            stamps = source.call(working_folder.seal, Path(source.folder), outputs)
            # Where another node's newer file took the place of its own, that is yet to be stored.
            source.stored = {name: stamp for name, stamp in stamps.items() if files[name].prefix == source.prefix}
        self._stored.note_placement(placement)
        self._save()

    @contextlib.contextmanager
    def storing_finished_files(self) -> Iterator[None]:
        def keep_storing() -> None:
            pause = _PAUSE_SECONDS
            while not self._interrupted.wait(pause):
                began = time.thread_time()
                for source in self._sources:
                    with contextlib.suppress(*_ERRORS):
                        self._store(source, is_final=False)
                # A folder of very many files must not keep the server busy.
                pause = max(_PAUSE_SECONDS, 20 * (time.thread_time() - began))

        thread = threading.Thread(target=keep_storing, name="script-outputs", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._interrupted.set()
            thread.join()
            self._interrupted.clear()

    def end_processes(self, grace: float = processes.GRACE_SECONDS) -> None:
        def end(source: _WorkingFolder) -> None:
            with contextlib.suppress(*_ERRORS):
                source.call(processes.end_marked, source.mark, grace, seconds=_CALL_SECONDS + grace)

        with ThreadPoolExecutor(max(len(self._sources), 1)) as threads:
            list(threads.map(end, self._sources))

    def finish(self, has_ended_well: bool = False) -> str:
        """Store the rest, once the script's processes have ended. Gives a message about what could not be stored."""
        return self._finish(self._sources, has_ended_well)

    def store_superseded(self) -> None:
        self._finish(self._superseded, False)

    def _finish(self, sources: list[_WorkingFolder], has_ended_well: bool) -> str:
        problems = []
        for source in sources.copy():
            source.has_ended_well |= has_ended_well
            try:
                if not (reason := self._store(source, is_final=True)):
                    source.call(working_folder.remove, Path(source.folder))
                    sources.remove(source)
                    self._save()
                    continue
            except _ERRORS as error:
                reason = " ".join(str(error).strip().splitlines()[-1:])[:300]
            problems.append(
                f"Not all of the script's files could be stored: {reason.rstrip('.')}. "
                f"They stay in {source.folder}/code on {source.host}, and are stored once they can be."
            )
        return " ".join(problems)

    def discard(self) -> None:
        """For a job that is being deleted."""
        for source in (*self._sources, *self._superseded):
            try:
                source.call(working_folder.remove, Path(source.folder))
            except _ERRORS as error:
                logging.warning("%s on %s could not be removed: %s", source.folder, source.host, error)

    def _save(self) -> None:
        if not (sources := [*self._sources, *self._superseded]):
            self._record.unlink(missing_ok=True)
            return
        with replacing(self._record) as file:
            file.write(json.dumps([vars(source) for source in sources]).encode())

    def _store(self, source: _WorkingFolder, is_final: bool) -> str:
        """Gives the reason why some finished files are not stored, if there is one."""
        found = source.call(working_folder.listing, Path(source.folder), source.mark)
        if found is None:
            return ""
        before, reason = dict(source.stored), ""
        new = {name: stamp for name, stamp in found.files.items() if list(stamp) != list(before.get(name, ()))}
        # A file that is written again and again, such as the checkpoint of a short epoch, would never settle.
        now, earlier = time.monotonic(), self._unsettled.get(source.folder, {})
        since = {name: earlier.get(name, now) for name in found.recent & new.keys()}
        unsettled = {name: at for name, at in since.items() if now - at < _LONGEST_UNSETTLED_SECONDS}
        self._unsettled[source.folder] = unsettled
        ready = [(name, new[name]) for name in new if is_final or not (name in found.open or name in unsettled)]
        try:
            reason = self._copy(source, sorted(ready, key=lambda pair: pair[1].size), found.programs, is_final)
            # What the script has deleted goes only once its successors are in: they may be all that it keeps.
            if not reason and (is_final or len(ready) == len(new)):
                for name in before.keys() - found.files.keys():
                    self._remove(source, name)
        finally:
            self.has_stored |= source.stored != before
            if source.stored != before or reason:
                self._save()
        return reason

    def _copy(
        self, source: _WorkingFolder, files: Sequence[tuple[str, Stamp]], programs: set[str], is_final: bool
    ) -> str:
        wanted, reason, room = [], "", self._room()
        for name, stamp in files:
            if is_final and not source.has_ended_well and stamp.size < source.stored.get(name, [0])[0]:
                # It may have been cut off while it was being written again.
                with contextlib.suppress(FileNotFoundError):
                    self._path(source, name).rename(f"{self._path(source, name)}.earlier")
            if self._link(source, name, stamp, is_final):
                source.stored[name] = stamp
            elif stamp.size > room:
                reason = f"{name!r} has {stamp.size:,} bytes, and the server's disk has room for {max(room, 0):,}"
            else:
                wanted.append((name, stamp))
                room -= stamp.size
        chunks = self._chunks(source, wanted)
        for name, stamp in wanted:
            try:
                with replacing(path := self._cleared_path(source, name)) as file:
                    # All of its chunks are taken, so that the next file starts at its own.
                    written = [None if data is None else file.write(data) for _, data in zip(_offsets(stamp), chunks)]
                    if None in written:
                        raise _ChangedError
                working_folder.describe(path, stamp, name in programs)
                source.stored[name] = stamp
            except _ChangedError:
                reason = f"{name!r} cannot be read, or keeps changing"
        return reason

    def _link(self, source: _WorkingFolder, name: str, stamp: Stamp, is_final: bool) -> bool:
        """Whether the file could be stored without a copy."""
        if stamp.link is None and not (is_final and source.is_here):
            return False
        path = self._cleared_path(source, name)
        partial = path.with_name(".link.partial")
        partial.unlink(missing_ok=True)
        if stamp.link is not None:
            partial.symlink_to(stamp.link)
        else:
            original = Path(source.folder, "code", name)
            try:
                # One that has another name may yet be changed through that.
                if original.stat().st_nlink > 1:
                    return False
                with original.open("rb") as file:
                    os.fsync(file.fileno())
                os.link(original, partial)
            except OSError:
                return False
        partial.replace(path)
        return True

    def _chunks(self, source: _WorkingFolder, files: Sequence[tuple[str, Stamp]]) -> Iterator[bytes | None]:
        pieces = ((name, stamp, at, min(_CHUNK, stamp.size - at)) for name, stamp in files for at in _offsets(stamp))
        for batch in _batches(pieces, lambda piece: piece[3]):
            yield from self._read(source, batch)

    def _read(self, source: _WorkingFolder, pieces: Sequence[tuple[str, Stamp, int, int]]) -> list[bytes | None]:
        if self._interrupted.is_set():
            raise InterruptedError
        return source.call(working_folder.read, Path(source.folder), pieces)

    def _path(self, source: _WorkingFolder, name: str) -> Path:
        """The protocol's names are UTF-8."""
        relative = Path(source.prefix + os.fsencode(name).decode(errors="backslashreplace"))
        if relative.is_absolute() or ".." in relative.parts:
            raise PermissionError(f"the output {name!r} lies outside the job's directory")
        return self._outputs / relative

    def _cleared_path(self, source: _WorkingFolder, name: str) -> Path:
        return working_folder.cleared_path(self._outputs, self._path(source, name).relative_to(self._outputs))

    def _remove(self, source: _WorkingFolder, name: str) -> None:
        path = self._path(source, name)
        # It may have given way to a folder, or its folder to a link.
        with contextlib.suppress(OSError):
            if path.parent.resolve() == self._outputs.resolve() / path.parent.relative_to(self._outputs):
                path.unlink()
        del source.stored[name]


def _offsets(stamp: Stamp) -> range:
    return range(0, max(stamp.size, 1), _CHUNK)


def _pieces(files: Mapping[str, StoredFile]) -> Iterator[Piece]:
    for name, stored in files.items():
        with open(stored.path if stored.stamp.link is None else os.devnull, "rb") as file:
            for offset in _offsets(stored.stamp):
                yield Piece(name, stored.stamp, stored.is_program, offset, file.read(_CHUNK))


def _batches(pieces: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Small files share a call."""
    batch: list[T] = []
    size = 0
    for piece in pieces:
        batch.append(piece)
        size += size_of(piece)
        if size >= _CHUNK or len(batch) >= _MOST_PIECES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
