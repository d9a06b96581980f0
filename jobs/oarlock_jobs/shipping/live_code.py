"""A running script's custom operators on other workers: sending them with a graph, and then what they read."""

import contextlib
import copyreg
import io
import os
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oarlock_engine.formats.symbol_json import graph_from_json, graph_to_json
from oarlock_engine.ir.graph import Graph
from oarlock_jobs.shipping import pickling
from oarlock_jobs.shipping.snapshots import JobRestorer, JobSnapshots
from oarlock_jobs.shipping.variables import Changes, Variables
from oarlock_jobs.spec.arguments import custom_operators
from oarlock_mx._custom import PROPERTIES
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.symbol.symbol import Symbol


class LiveCode:
    def __init__(self) -> None:
        self._operators: dict[str, type] = {}
        self._variables = Variables(())
        self._unsent: Changes = {}

    def pickled(self, value: Any) -> bytes:
        pickler = pickle.Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = copyreg.dispatch_table | {Graph: self._reduce_graph}
        pickler.dump(value)
        return file.getvalue()

    def changes(self) -> tuple[list[str], Changes] | None:
        """The last arguments of `take_changes`, if the script has changed anything since `settle`."""
        self._note_changes()
        changes, self._unsent = self._unsent, {}
        return (list(self._operators), changes) if changes else None

    def settle(self) -> None:
        """What operators change is each worker's own."""
        self._variables.settle()

    def _note_changes(self) -> None:
        self._unsent |= self._variables.changes(snapshots := JobSnapshots())
        if snapshots.lacking:
            raise MXNetError(
                f"The script has changed {', '.join(snapshots.lacking)}, which its custom operators may read, "
                "and which cannot be sent to the other workers."
            )

    def _reduce_graph(self, graph: Graph) -> tuple[Any, ...]:
        operators, folder = custom_operators(Symbol(graph)), Path(sys.path[0] or ".").resolve()
        if not operators.items() <= self._operators.items():
            self._note_changes()
            self._operators |= operators
            self._variables = Variables(self._operators.values())
        code = pickling.dump({"operators": operators}, folder)[0]
        return _unpack, (graph_to_json(graph), code, os.path.relpath(folder))


def _unpack(text: str, code: bytes, folder: str) -> Graph:
    """A worker's current directory stands for the script's. The pickle's paths start from the script's own folder."""
    with contextlib.chdir(folder if os.path.isdir(folder) else "."):
        PROPERTIES.update(pickle.loads(code)["operators"])
    return graph_from_json(text, "The module's symbol")


def take_changes(context: Context, op_types: Sequence[str], changes: Changes) -> None:
    Variables(PROPERTIES[name] for name in op_types).apply(changes, JobRestorer(context))
