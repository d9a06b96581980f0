"""Which of a script job's outputs go back into a node's working folder, when the script starts again."""

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from oarlock_engine.support.atomic import replacing
from oarlock_workers.scripts.working_folder import Stamp, stamps_in


class StoredFile(NamedTuple):
    path: Path
    stamp: Stamp
    prefix: str
    """Before its name among the outputs. It is empty for worker 0's node."""

    @property
    def is_program(self) -> bool:
        return os.access(self.path, os.X_OK)


class StoredFolder:
    """A script may itself write a folder called `worker-1`, so a record says which ones are Oarlock's."""

    def __init__(self, record: Path, outputs: Path, servers_own: str) -> None:
        """`servers_own` is a pattern for the outputs that the script did not write."""
        self._record, self._outputs, self._servers_own = record, outputs, servers_own
        self._prefixes: dict[str, list[str]] = {"latest": [], "nodes": [], "lost": []}
        with contextlib.suppress(FileNotFoundError):
            self._prefixes = json.loads(record.read_text())

    def files_for(self, prefix: str, placement: Sequence[str]) -> dict[str, StoredFile]:
        """By name. Replicas may be spread otherwise than before, so each node gets every node's files.

        Of two with one name it gets its own; or the newer, if the nodes' `placement` has changed.
        """
        is_as_before = sorted(placement) == self._prefixes["latest"]

        def preference(file: StoredFile) -> tuple[bool, int, bool]:
            return is_as_before and file.prefix == prefix, file.stamp.changed_ns, file.prefix == prefix

        chosen: dict[str, StoredFile] = {}
        for name, stamp in stamps_in(self._outputs):
            if name.startswith(tuple(self._prefixes["lost"])) or PurePosixPath(name).match(self._servers_own):
                continue
            origin = next((each for each in self._prefixes["nodes"] if name.startswith(each)), "")
            file, name = StoredFile(self._outputs / name, stamp, origin), name.removeprefix(origin)
            chosen[name] = max(file, chosen.get(name, file), key=preference)
        return chosen

    def has_file(self, prefix: str, name: str) -> bool:
        return os.path.lexists(self._outputs / (prefix + name))

    def note_placement(self, placement: Sequence[str]) -> None:
        self._save(latest=sorted(placement), nodes=sorted({*self._prefixes["nodes"], *placement} - {""}))

    def note_lost(self, prefix: str) -> None:
        self._save(lost=sorted({*self._prefixes["lost"], prefix}))

    def _save(self, **changes: list[str]) -> None:
        self._prefixes |= changes
        with replacing(self._record) as file:
            file.write(json.dumps(self._prefixes).encode())
