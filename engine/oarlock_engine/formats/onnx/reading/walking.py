"""An ONNX model, node by node."""

import collections
import inspect
import itertools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.formats.onnx import EXAMPLE_OF, package
from oarlock_engine.formats.onnx.reading import (  # noqa: F401 (they fill READERS)
    elementwise,
    moving,
    normalizing,
    recurrent,
    reducing,
    resizing,
    shapes,
    windows,
)
from oarlock_engine.formats.onnx.reading.loading import dtype_of, load_model, opset_of, values_of
from oarlock_engine.formats.onnx.reading.registry import READERS, Seen
from oarlock_engine.formats.onnx.reading.tensors import Building, Tensor, building, op
from oarlock_engine.ir.arrays import FLAG_OF_DTYPE, Shape, is_float
from oarlock_engine.ir.attributes import attribute_text
from oarlock_engine.ir.graph import Entry, Graph, Node, blaming
from oarlock_engine.ir.inference import complete_shapes
from oarlock_engine.ir.recording.arithmetic import BOOL
from oarlock_engine.ir.recording.lengths import LengthNeededError
from oarlock_engine.support.errors import EngineError, FormatError

_EXAMPLES = ((224, 64), (256, 128), (640, 32), (240, 120), (32, 8))
"""For lengths that the model leaves free: an image's side, and any other. The first pair that fits is taken."""
_BATCH = 2
_MOST_FOLDED = 2**24
_NOT_FOLDED = ("Constant", "ConstantOfShape", "Expand", "Shape", "Identity", "Dropout", "Tile", "Range")
_WEIGHT_ROLES = ("Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "Normalization")


class Imported(NamedTuple):
    graph: Graph
    weights: dict[str, np.ndarray]
    """Auxiliary states too."""


def operators() -> set[str]:
    return {*READERS, "If"}


def read(source: Any) -> Imported:
    """From a path, or a `ModelProto`."""
    is_path = isinstance(source, str | os.PathLike)
    with blaming(os.fspath(source) if is_path else "The ONNX model"):
        model = load_model(source) if is_path else source
        if model.functions:
            model = package("onnx.inliner").inline_local_functions(model)
        _require_supported(model)
        folder = Path(source).parent if is_path else None
        stored = {each.name: values_of(each, folder) for graph in _graphs(model.graph) for each in graph.initializer}
        errors, batches = [], dict.fromkeys([_fixed_batch(model, stored), None])
        for batch, lengths in itertools.product(batches, _EXAMPLES if _has_free_lengths(model) else _EXAMPLES[:1]):
            token = building.set(Building())
            try:
                return _Reading(model, stored, folder, lengths, batch).imported()
            except EngineError as error:
                errors += [error] * (batch is None)
            finally:
                building.reset(token)
        raise errors[0]


def _declared(described: Any) -> list[int]:
    """With 0 for a free length."""
    return [max(dim.dim_value, 0) for dim in described.type.tensor_type.shape.dim]


def _has_free_lengths(model: Any) -> bool:
    return any(0 in _declared(each)[1:] for each in model.graph.input)


def _fixed_batch(model: Any, stored: Collection[str]) -> int | None:
    """A model is often exported at one batch size, and trained at another."""
    shapes = [_declared(each) for each in model.graph.input if each.name not in stored]
    firsts = {shape[0] for shape in shapes if shape}
    return (firsts.pop() or None) if len(firsts) == 1 and max(map(len, shapes)) > 1 else None


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from _graphs(attribute.g)


def _nodes(model: Any) -> list[Any]:
    return [node for graph in _graphs(model.graph) for node in graph.node]


def _require_supported(model: Any) -> None:
    kinds = (
        node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}" for node in _nodes(model)
    )
    if missing := sorted(set(kinds) - operators()):
        raise FormatError(
            f"it has operators that are not supported: {', '.join(missing)}. docs/onnx.md lists the others."
        )
    if model.graph.sparse_initializer:
        raise FormatError("it has sparse weights, which are not supported.")


def deciding_shapes(model: Any) -> set[str]:
    """The names whose values decide shapes, axes or branches."""
    nodes, found = _nodes(model), set[str]()
    for node in reversed(nodes):
        if not found.isdisjoint(node.output) and node.op_type not in ("Shape", "Size"):
            found.update(node.input[: 1 if node.op_type == "CastLike" else None])
        positions = READERS[node.op_type].known if node.op_type in READERS else (0,)
        found.update(name for at, name in enumerate(node.input) if at in positions)
    return found - {""}


class _Reading:
    def __init__(
        self,
        model: Any,
        stored: Mapping[str, np.ndarray],
        folder: Path | None,
        lengths: Sequence[int],
        batch: int | None,
    ) -> None:
        self._model, self._stored, self._folder, self._examples = model, stored, folder, lengths
        self._opset = opset_of(model)
        self._tensors: dict[str, Tensor] = {}
        self._weights: dict[str, np.ndarray] = {}
        self._axes: dict[str, Any] = {}
        self._batch = batch
        self._properties = {each.key: each.value for each in model.metadata_props if each.value.isdecimal()}
        self._uses = collections.Counter(name for node in _nodes(model) for name in node.input)

    def imported(self) -> Imported:
        graph, state, deciding = self._model.graph, building.get(), deciding_shapes(self._model)
        inputs = [each for each in graph.input if each.name not in self._stored]
        if decisive := [each.name for each in inputs if each.name in deciding]:
            raise FormatError(
                f"the values of its input {decisive[0]!r} decide shapes or branches, which is not supported."
            )
        state.taken.update([*self._stored, *(each.name for each in (*inputs, *graph.output))])
        for each in inputs:
            with blaming(f"input {each.name!r}"):
                self._tensors[each.name] = self._input(each)
        readers = collections.defaultdict(set)
        for node in _nodes(self._model):
            for name in node.input:
                readers[name].add(node.op_type)
        for name, values in self._stored.items():
            is_weight = name not in deciding and _is_weight(name, values, readers[name])
            self._tensors[name] = self._weight(name, values) if is_weight else Tensor.of(values)
        results = self._outputs_of(graph)
        names = [each.name for each in graph.output]
        whole = Graph(_named(name, result, names) for name, result in zip(names, results))
        if self._batch:
            # If this fails, the model is read again with its batch size fixed.
            given = {each.name: self._tensors[each.name].shape for each in inputs if each.name in whole.variables}
            complete_shapes(
                whole,
                {name: (2 * self._batch, *map(shapes.example, shape[1:])) for name, shape in given.items() if shape},
            )
        return Imported(whole, {name: self._weights[name] for name in whole.variables if name in self._weights})

    def _input(self, described: Any) -> Tensor:
        kind = described.type.tensor_type
        if not kind.HasField("shape"):
            raise FormatError("it is not a tensor whose number of axes is given.")
        dtype, dims = dtype_of(kind.elem_type), kind.shape.dim
        fixed, state = _declared(described), building.get()
        if any(dim.HasField("dim_value") and not dim.dim_value for dim in dims):
            return Tensor.of(np.empty(fixed, dtype))
        declared = tuple(length if axis or not self._batch else 0 for axis, length in enumerate(fixed))
        tensor, lengths = Tensor((), dtype, _variable(described.name, declared or (1,), dtype)), []
        for axis, (dim, length) in enumerate(zip(dims, declared)):
            key = "" if fixed[axis] else dim.dim_param or f"{described.name}[{axis}]"
            if not length and key not in self._axes:
                usual = self._examples[axis < 2 or len(dims) < 4] if axis else _BATCH
                example = fixed[axis] or int(self._properties.get(EXAMPLE_OF + key, usual))
                self._axes[key] = state.length_of(tensor, axis, example)
            lengths.append(length or self._axes[key])
        state.batch = self._axes.get("")
        tensor.shape = tuple(lengths)
        building.get().label = f"{described.name}_as_{dtype}"
        # MXNet's iterators give indices as floats.
        return tensor if is_float(dtype) else op("Cast", tensor, dtype=dtype)

    def _weight(self, name: str, values: np.ndarray) -> Tensor:
        self._weights[name] = np.require(values, requirements=["C", "W"])
        # Weight decay goes by MXNet's names, which these do not have.
        decay = {"__wd_mult__": "1"} if values.ndim > 1 else {}
        return Tensor(values.shape, values.dtype, _variable(name, values.shape, values.dtype, decay))

    def _outputs_of(self, graph: Any) -> list[Tensor]:
        for node in graph.node:
            building.get().label = node.name or f"{node.op_type.lower()}{len(self._tensors)}"
            with blaming(f"{node.op_type} {building.get().label!r}"):
                try:
                    results = self._results(node, [self._found(name) if name else None for name in node.input])
                except LengthNeededError:
                    raise EngineError("a length that it needs to know changes with the input.") from None
                except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError) as error:
                    raise FormatError(f"its inputs or attributes do not fit: {error}") from error
            self._tensors.update(zip(node.output, [results] if isinstance(results, Tensor) else results))
        return [self._found(each.name) for each in graph.output]

    def _found(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise FormatError(f"nothing before it gives {name!r}.")
        return self._tensors[name]

    def _results(self, node: Any, inputs: list[Any]) -> Tensor | Sequence[Tensor]:
        kind, attributes = node.op_type, {each.name: self._attribute(each) for each in node.attribute}
        if kind == "If":
            return self._outputs_of(attributes["then_branch" if _listed(inputs[0])[0] else "else_branch"])
        if kind == "Identity" and node.input[0] in self._weights and node.output[0] not in building.get().taken:
            # An exporter stores weights once that happen to be equal, such as biases that are still zero.
            return self._weight(node.output[0], self._weights[node.input[0]].copy())
        if kind == "BatchNormalization":
            inputs[3:] = map(self._running_statistic, node.input[3:], inputs[3:])
        given = [each for each in inputs if each is not None]
        if all(each.is_constant and each.size <= _MOST_FOLDED for each in given) and kind not in _NOT_FOLDED:
            return self._folded(node, inputs)
        if given and all(each.known is not None for each in given) and (found := _on_shapes(kind, given, attributes)):
            return found
        function, known = READERS[kind]
        attributes |= {"dtype": inputs[0].dtype} if kind == "Range" else {}
        arguments = [_listed(each) if at in known and each is not None else each for at, each in enumerate(inputs)]
        seen = Seen(kind, self._opset, max((at for at, name in enumerate(node.output, 1) if name), default=1))
        try:
            inspect.signature(function).bind(seen, *arguments, **attributes)
        except TypeError as error:
            raise FormatError(f"it is not supported in this form: {error}.") from None
        return function(seen, *arguments, **attributes)

    def _running_statistic(self, name: str, tensor: Tensor) -> Tensor:
        """Training writes to it. A tool may have merged it with an equal array, such as a gamma of ones."""
        if name not in self._weights or self._uses[name] == 1:
            return tensor
        self._uses[name] -= 1
        return self._weight(f"{name}_{self._uses[name]}", self._weights[name].copy())

    def _folded(self, node: Any, inputs: list[Any]) -> list[Tensor]:
        helper = package("onnx").helper
        ports = (
            [helper.make_empty_tensor_value_info(name) for name in names if name] for names in (node.input, node.output)
        )
        alone = helper.make_graph([node], "folded", *ports)
        evaluator = package("onnx.reference").ReferenceEvaluator(alone, opsets={"": self._opset})
        with np.errstate(all="ignore"):
            results = evaluator.run(None, {name: each.known for name, each in zip(node.input, inputs) if name})
        return [*map(Tensor.of, results)]

    def _attribute(self, attribute: Any) -> Any:
        value = package("onnx").helper.get_attribute_value(attribute)
        if attribute.HasField("t"):
            return values_of(value, self._folder)
        if attribute.name in ("to", "dtype"):
            return dtype_of(value)
        if isinstance(value, list):
            return [item.decode() if isinstance(item, bytes) else item for item in value]
        return value.decode() if isinstance(value, bytes) else value


def _is_weight(name: str, values: np.ndarray, readers: set[str]) -> bool:
    """A file does not say which of its arrays were trained. Masks, scalars and an exporter's constants were not."""
    if not is_float(values.dtype) or not values.ndim or not values.size or "Constant" in name:
        return False
    # PyTorch writes GroupNorm as this, with ones and zeros, and then its own scale and shift.
    if readers == {"InstanceNormalization"} and name.startswith("val_"):
        return False
    is_mask = not float(values.min()) > -1e30
    return not is_mask and (values.size > 1 or any(kind.endswith(_WEIGHT_ROLES) for kind in readers))


def _variable(name: str, shape: Shape, dtype: Any, attributes: Mapping[str, str] = {}) -> Entry:
    described = {"__shape__": attribute_text(shape), "__dtype__": str(FLAG_OF_DTYPE[dtype])}
    return Entry(Node(name, attributes=described | dict(attributes)))


def _named(name: str, result: Tensor, outputs: Collection[str]) -> Entry:
    """Its node takes the output's name, unless that node has other outputs, or is a variable."""
    entry = result.entry
    if entry.node.op is None or len(entry.node.visible_entries()) > 1 or entry.node.name in outputs:
        entry = op("_copy", result).entry
    entry.node.name = name
    return entry


def _listed(tensor: Tensor) -> list[Any]:
    if tensor.known is None:
        raise EngineError("an input that decides a shape follows from values, which is not supported.")
    return tensor.known.ravel().tolist()


def _on_shapes(kind: str, inputs: Sequence[Tensor], attributes: Mapping[str, Any]) -> Tensor | None:
    """Arithmetic on numbers that follow from shapes, if formulas can say it."""
    arrays, dtype = [each.known for each in inputs], inputs[-1].dtype
    if kind in ("Cast", "CastLike") and (dtype := attributes.get("to", dtype)) != BOOL:
        return Tensor.of(shapes.each_of(lambda number: shapes.converted(number, dtype), arrays[0]), dtype)
    if kind == "Where" and inputs[0].is_constant:
        return Tensor.of(shapes.each_of(lambda test, chosen, other: chosen if test else other, *arrays), dtype)
    # Exporters ask whether a length is -1 or 0. Any other answer may change with the input.
    if kind in _TESTS and all(
        _is_settled(*pair) for pair in zip(*(each.flat for each in np.broadcast_arrays(*arrays)))
    ):
        return Tensor.of(_TESTS[kind](*(shapes.each_of(shapes.example, each) for each in arrays)), BOOL)
    found = shapes.elementwise(kind, dtype, *arrays)
    return None if found is None else Tensor.of(found, dtype)


def _is_settled(left: Any, right: Any) -> bool:
    fixed = [each for each in (left, right) if not shapes.is_free(each)]
    return len(fixed) == 2 or shapes.formula(left) == shapes.formula(right) or (len(fixed) == 1 and fixed[0] <= 0)


_TESTS = {
    **{"Equal": np.equal, "Less": np.less, "Greater": np.greater},
    **{"LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal},
}
