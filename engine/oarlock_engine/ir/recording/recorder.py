"""The nodes and the constants that have been recorded so far."""

import collections
import contextlib
import contextvars
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import INT64, DType, is_float
from oarlock_engine.ir.recording.lengths import Factor, Length, LengthNeededError, Polynomial

OPSET = 21
_LARGEST_SHARED = 64
"""Bytes. Equal constants up to this size are stored once, unless they may be weights: that would tie them."""


class RecordedNode(NamedTuple):
    kind: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any]


class Port(NamedTuple):
    """An input or an output of a graph."""

    name: str
    dtype: DType
    shape: Sequence[int | str | None]


class RecordedGraph(NamedTuple):
    nodes: list[RecordedNode]
    inputs: list[Port]
    outputs: list[Port]


class Recorder:
    def __init__(self) -> None:
        self.constants: dict[str, np.ndarray] = {}
        self.axes: dict[str, tuple[str, int]] = {}
        """By the name of each free axis: an input that has it, and where."""
        self.label = ""
        """What the next values are named after."""
        self.nodes: list[RecordedNode] = []
        self._outermost = self.nodes
        self._taken: set[str] = set()
        self._counts = collections.Counter[str]()
        self._known: dict[Any, str] = {}

    def new_name(self, wanted: str = "") -> str:
        name = stem = wanted or self.label
        while name in self._taken or not name or not wanted:
            self._counts[stem] += 1
            name, wanted = f"{stem}/{self._counts[stem]}", stem or "/"
        self._taken.add(name)
        return name

    def add(self, kind: str, inputs: Sequence[str], count: int = 1, /, **attributes: Any) -> list[str]:
        self.nodes.append(node := RecordedNode(kind, inputs, [self.new_name() for _ in range(count)], attributes))
        return list(node.outputs)

    def constant(self, values: np.ndarray, name: str = "") -> str:
        is_shared = values.nbytes <= _LARGEST_SHARED and not name and not (values.ndim and is_float(values.dtype))
        key = (values.dtype, values.shape, values.tobytes()) if is_shared else None
        if key not in self._known:
            self.constants[name := name or self.new_name()] = values
            if key is None:
                return name
            self._known[key] = name
        return self._known[key]

    def vector(self, lengths: Sequence[Any]) -> str:
        """Of int64."""
        if not any(isinstance(length, Length) for length in lengths):
            return self.constant(np.array(lengths, INT64))
        parts = [self._polynomial(each.terms) if isinstance(each, Length) else self.vector([each]) for each in lengths]
        return parts[0] if len(parts) == 1 else self._once("Concat", *parts, axis=0)

    def scalar(self, length: Length) -> str:
        return self._once("Squeeze", self._polynomial(length.terms))

    @contextlib.contextmanager
    def body(self) -> Iterator[RecordedGraph]:
        """Of a branch or a loop. The caller fills in its inputs and outputs."""
        outer, self.nodes = self.nodes, []
        try:
            yield RecordedGraph(self.nodes, [], [])
        finally:
            self.nodes = outer

    def _polynomial(self, terms: Polynomial) -> str:
        products = []
        for product, coefficient in terms or [(frozenset(), 0)]:
            factors = sorted(self._factor(factor) for factor, power in product for _ in range(power))
            factors += [self.vector([coefficient])] if coefficient != 1 or not factors else []
            products.append(functools.reduce(functools.partial(self._once, "Mul"), factors))
        return functools.reduce(functools.partial(self._once, "Add"), sorted(products))

    def _factor(self, factor: Factor) -> str:
        if factor.kind == "unknown":
            raise LengthNeededError(factor.operands)
        if factor.kind == "axis":
            source, axis = self.axes[factor.operands[0]]
            return self._once("Shape", source, start=axis, end=axis + 1)
        left, right = map(self._polynomial, factor.operands)
        if factor.kind != "//":
            return self._once(factor.kind, left, right)
        # Div rounds towards zero.
        return self._once("Div", self._once("Sub", left, self._once("Mod", left, right)), right)

    def _once(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Arithmetic on lengths goes into the outermost graph, where every body can see it."""
        if (key := (kind, inputs, *attributes.items())) not in self._known:
            self._known[key] = self.new_name("length")
            self._outermost.append(RecordedNode(kind, inputs, [self._known[key]], attributes))
        return self._known[key]


current: contextvars.ContextVar[Recorder] = contextvars.ContextVar("recorder")
