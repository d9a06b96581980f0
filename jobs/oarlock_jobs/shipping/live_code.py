"""A running script's custom operators on other workers: sending them with a graph, and then what they read."""

import collections
import dataclasses
import functools
import io
import pickle
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from oarlock_engine.formats.symbol_json import graph_from_json, graph_to_json
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.operator import Operator
from oarlock_engine.ir.registry import OPERATORS, find_operator
from oarlock_jobs.shipping import pickling
from oarlock_jobs.shipping.snapshots import JobRestorer, JobSnapshots
from oarlock_jobs.shipping.variables import Changes, Variables
from oarlock_jobs.spec.arguments import custom_operators
from oarlock_mx._custom import PROPERTIES, Custom
from oarlock_mx._shape_mode import Modes
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.symbol.symbol import Symbol

_arrived: list[Variables] = []
"""On a worker. Each arrival of code has brought a copy of the variables."""


class LiveCode:
    """The `Code` of a script's team."""

    def __init__(self) -> None:
        self._folder = Path.cwd()
        """Where the script starts. Each worker is in this directory, or in a copy of it."""
        self._operators: dict[str, type] = {}
        self._variables = Variables(())
        self._sent: dict[int, dict[str, type]] = collections.defaultdict(dict)
        self._unsent: dict[int, Changes] = {}
        self._lock = threading.RLock()
        self._is_looking = False

    def packed(self, value: Any, worker: int) -> Callable[[], Any]:
        pickler = _Packer(file := io.BytesIO())
        pickler.dump(value)
        code = None
        with self._lock:
            if not pickler.operators.items() <= self._sent[worker].items():
                self.note_changes()
                self._operators |= pickler.operators
                self._variables = Variables(self._operators.values())
                # Those sent before come again, since operators may share variables.
                self._sent[worker] |= pickler.operators
                self._unsent.setdefault(worker, {})
                code = pickling.dump({"operators": self._sent[worker]}, self._folder, shares_files=True)[0]
        return functools.partial(_unpack, file.getvalue(), code)

    def note_changes(self) -> bool:
        with self._lock:
            # To look at an NDArray is to wait for it, and a wait looks for changes.
            if self._is_looking or not self._operators:
                return False
            self._is_looking = True
            try:
                if changes := self._variables.changes(snapshots := JobSnapshots()):
                    self._variables.settle()
            finally:
                self._is_looking = False
            if snapshots.lacking:
                raise MXNetError(
                    f"The script has changed {', '.join(snapshots.lacking)}, which its custom operators may read, "
                    "and which cannot be sent to the other workers."
                )
            for unsent in self._unsent.values():
                unsent |= changes
            return bool(changes)

    def unsent(self, worker: int) -> Callable[[Device], None] | None:
        with self._lock:
            if not (changes := self._unsent.get(worker)):
                return None
            self._unsent[worker] = {}
        return functools.partial(_take_changes, pickle.dumps(changes))

    def settle(self) -> None:
        with self._lock:
            if not self._is_looking:
                self._variables.settle()


class _Packer(pickle.Pickler):
    """Graphs and operators go by their operators' names. It collects the custom ones."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.operators: dict[str, type] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Graph):
            self.operators |= custom_operators(Symbol(value))
            modes = (node.op.modes for node in value.nested_nodes() if isinstance(node.op, Custom))
            return _graph, (graph_to_json(value), next(modes, Modes()))
        if isinstance(value, Custom):
            self.operators[value.op_type] = value.prop_class
            return _custom, (value.op_type, value.arguments, value.has_legacy_shapes, value.modes)
        # Those that only `mx.np` calls have no name to go by.
        if isinstance(value, Operator) and type(value) is OPERATORS.get(value.name):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            fields["has_numpy_shapes"] = value.has_numpy_shapes
            return _built_in, (value.name, fields, value.has_legacy_shapes)
        return NotImplemented


def _graph(text: str, modes: Modes) -> Graph:
    with modes.applied():
        return graph_from_json(text, "The symbol")


def _built_in(name: str, fields: Mapping[str, Any], has_legacy_shapes: bool) -> Operator:
    op = object.__new__(find_operator(name))
    vars(op).update(fields, has_legacy_shapes=has_legacy_shapes)
    return op


def _custom(op_type: str, arguments: Any, has_legacy_shapes: bool, modes: Modes) -> Operator:
    fields = {"op_type": op_type, "arguments": arguments, "prop_class": PROPERTIES[op_type], "modes": modes}
    return _built_in("Custom", fields, has_legacy_shapes)


def _unpack(value: bytes, code: bytes | None) -> Any:
    if code is not None:
        operators = pickle.loads(code)["operators"]
        PROPERTIES.update(operators)
        _arrived.append(Variables(operators.values()))
    return pickle.loads(value)


def _take_changes(changes: bytes, device: Device) -> None:
    for variables in _arrived:
        variables.apply(pickle.loads(changes), JobRestorer(Context(device.kind)))
