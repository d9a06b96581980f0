"""Recording a graph, node by node."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock_engine.ir.arrays import FLOAT16, FLOAT32, Spec, is_float, widened
from oarlock_engine.ir.composites import Composite
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.inference import infer_specs
from oarlock_engine.ir.operator import Call, Operator
from oarlock_engine.ir.recording import arithmetic, indexing, recorder, shaping  # noqa: F401 (they fill `xp`)
from oarlock_engine.ir.recording.lengths import Length, LengthNeededError, axes_of, comparing, example
from oarlock_engine.ir.recording.values import UnrecordableError, Value, xp
from oarlock_engine.ir.rules import output_shapes, output_specs
from oarlock_engine.support.errors import EngineError

Translation = Callable[[Any, Any, list[Value]], Sequence[Value] | None]
"""Takes what `forward` does, and may give only the first outputs. With None, the portable kernel is recorded."""
TRANSLATIONS: dict[type[Operator], Translation] = {}
LOOPS: dict[str, Callable[..., None]] = {}
"""For `Loops.run_loop`. They assign to their outputs."""


def translates(*operators: type[Operator]) -> Callable[[Translation], Translation]:
    """These operators, and their subclasses."""

    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(operators, translation))
        return translation

    return register


class Walk:
    """It is also what a kernel finds as its call's `device` and `loops`."""

    kind, xp = "onnx", xp
    array = staticmethod(Value.of)

    def __init__(self, others: Mapping[str, int]) -> None:
        """`others` has a second length that each free axis may have."""
        self._others = others
        self.values: dict[Entry, Value] = {}
        self.missing: dict[str, list[str]] = {}
        """The nodes of each operator that has no translation."""

    def run_loop(self, name: str, inputs: Sequence[Value], outputs: Sequence[Value], *settings: Any) -> None:
        if name not in LOOPS:
            raise UnrecordableError(name)
        LOOPS[name](*inputs, *outputs, *settings)

    def outputs_of(self, graph: Graph, variables: Mapping[str, Value]) -> list[Value]:
        @functools.cache
        def specs_with(moved: str | None) -> dict[Entry, Spec]:
            shapes = {name: tuple(self._length(n, moved) for n in value.shape) for name, value in variables.items()}
            return infer_specs(graph, shapes, {name: value.dtype for name, value in variables.items()})

        axes = {n.terms: n for value in variables.values() for n in value.shape if isinstance(n, Length)}
        for node in graph.nodes:
            if node.op is None:
                self.values[Entry(node)] = variables[node.name]
                continue
            entries = [Entry(node, index) for index in range(len(node.op.output_names()))]
            specs = [specs_with(None)[entry] for entry in entries]
            if not node.inputs:
                specs = [self._of_source(entry, specs_with, list(axes.values())) for entry in entries]
            self.values.update(zip(entries, self._outputs(node, node.op, specs)))
        return [self.values[entry] for entry in graph.outputs]

    def _length(self, length: Any, moved: str | None) -> int:
        if not isinstance(length, Length) or moved not in axes_of(length.terms):
            return example(length)
        assert moved is not None
        return self._others[moved] if _is_axis(length) else length.require()

    def _of_source(self, entry: Entry, specs_with: Callable[..., Any], axes: Sequence[Length]) -> Spec:
        """A first state's batch size is whatever the nodes after it call for."""
        shape, dtype = specs_with(None)[entry]
        lengths: list[Any] = list(shape)
        for name in sorted({name for axis in axes for name in axes_of(axis.terms)}) if _is_open(entry.node) else ():
            moved = specs_with(name)[entry].shape
            axis = next(each for each in axes if _is_axis(each) and name in axes_of(each.terms))
            for at, (before, after) in enumerate(zip(shape, moved)):
                if before != after:
                    is_multiple = before * self._others[name] == after * axis.example and before % axis.example == 0
                    lengths[at] = lengths[at] // axis.example * axis if is_multiple else axis.require()
        return Spec(tuple(lengths), dtype)

    def _outputs(self, node: Node, op: Operator, specs: list[Spec]) -> list[Value]:
        inputs = [self.values[entry] for entry in node.inputs]
        recorder.current.get().label = node.name
        free = {name for value in inputs for n in value.shape if isinstance(n, Length) for name in axes_of(n.terms)}
        if isinstance(op, Composite):
            return self._through(node, op, inputs, free)
        shapes: Sequence[Any]
        try:
            shapes = output_shapes(op, [each.shape for each in inputs]) if free else [spec.shape for spec in specs]
        except LengthNeededError:
            # The results have their own lengths. Only a kernel that asks for these needs the axes to be fixed.
            shapes = [tuple(Length.of(n, "unknown", *sorted(free)) for n in spec.shape) for spec in specs]
        outputs = [Spec(shape, spec.dtype) for shape, spec in zip(shapes, specs)]
        call = Call(self, self, [Spec.of(each) for each in inputs], outputs)  # type: ignore[arg-type]
        try:
            results = _recorded(op, call, inputs)
        except (UnrecordableError, NotImplementedError, TypeError, AttributeError, KeyError):
            # The last three come from a kernel that asks more of an array than a stand-in has.
            self.missing.setdefault(op.title, []).append(node.name)
            return [Value("", *spec) for spec in outputs]
        finished = []
        for result, (shape, dtype) in zip(map(Value.of, results), outputs):
            # A kernel may give any shape of the right size.
            finished.append(Value.of(result if result.shape == shape else result.reshape(shape), dtype))
        return finished

    def _through(self, node: Node, op: Composite, inputs: list[Value], free: set[str]) -> list[Value]:
        """It is expanded for lengths that stay free, unless it needs their values."""
        stand_ins = {Entry(Node(f"input{at}")): value for at, value in enumerate(inputs)}
        try:
            outputs = op.expansion(node.name, list(stand_ins), [Spec(each.shape, each.dtype) for each in inputs])
        except (EngineError, UnrecordableError, AttributeError):
            if not free:
                raise
            # It is not known which length was needed, and the batch is the one most worth keeping.
            raise LengthNeededError(free - {"batch"} or free) from None
        self.values.update(stand_ins)
        for inner in (each for each in Graph(outputs).nodes if each.op):
            assert inner.op is not None
            given = (self.values[entry] for entry in inner.inputs)
            specs = output_specs(inner.op, [Spec(tuple(map(example, each.shape)), each.dtype) for each in given])
            self.values.update(zip(inner.visible_entries(), self._outputs(inner, inner.op, specs)))
        return [self.values[entry] for entry in outputs]


def translation_of(op: Operator) -> Translation | None:
    return next((TRANSLATIONS[kind] for kind in type(op).__mro__ if kind in TRANSLATIONS), None)


def _recorded(op: Operator, call: Call, inputs: list[Value]) -> Sequence[Any]:
    if op.is_view:
        return inputs[:1]
    wide = [Value.of(each, widened(each.dtype)) for each in inputs]
    if translation := translation_of(op):
        floats = {each.dtype for each in inputs if is_float(each.dtype)}
        stays_half = op.subgraphs() or floats == {FLOAT16} or (floats == {FLOAT16, FLOAT32} and op.aux_names())
        if (results := translation(op, call, inputs if stays_half else wide)) is not None:
            return results
    if op.runs_user_code:
        raise UnrecordableError(op.title)
    with comparing(strictly=True):
        return op.forward(call, [each.copy() for each in wide])


def _is_axis(length: Length) -> bool:
    return any(length.terms == Length.of(0, "axis", name).terms for name in axes_of(length.terms))


def _is_open(source: Node) -> bool:
    assert source.op is not None
    return not isinstance(source.op, Composite) and any(length <= 0 for length in source.op.output_shapes([])[0])
