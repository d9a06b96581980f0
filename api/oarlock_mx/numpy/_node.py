"""The operator that stands for a call of an `mx.np` function in a graph."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, UNKNOWN, DType, Shape, Spec, is_float
from oarlock_engine.ir.composites import Composite, Spelling
from oarlock_engine.ir.graph import Entry, Node
from oarlock_engine.ir.operator import PartialDTypes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.shape.exact import Beside
from oarlock_engine.support.errors import EngineError, refusal
from oarlock_mx.numpy._files import Input, spelling_of
from oarlock_mx.numpy._function import Arguments, Function
from oarlock_mx.numpy._methods import FUNCTIONS
from oarlock_mx.numpy._primitives import Outline, outlining, primitive
from oarlock_mx.symbol.symbol import Symbol, compose

_ANY_ENTRY = Entry(Node("input"))
_MOST_NODES, _NODES_PER_ARRAY = 256, 16


@register("_np_call")
class NumpyCall(Composite):
    """The `mx.np` function of this name. `arguments` is JSON, in which `{"input": 0}` is the first input."""

    num_args: int
    function: str
    arguments: str
    num_outputs: int = 1
    """Stated, so that a file's size in nodes is known before any is built."""

    inputs = ()
    variadic = True

    def __post_init__(self) -> None:
        if not isinstance(FUNCTIONS.get(self.function), Function):
            raise EngineError(refusal(f"mx.np.{self.function}"))
        defined = FUNCTIONS[self.function]
        try:
            given = self._given([None] * self.num_args)
            fits = given.keys() == defined.signature.parameters.keys() and defined.count(given) == self.num_outputs
        except (ValueError, TypeError, LookupError, StopIteration, RecursionError):
            fits = False
        if not fits:
            raise EngineError(f"its arguments are not those of a call of {self.function}.")

    @property
    def title(self) -> str:
        return self.function

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return FUNCTIONS[self.function].is_random

    @property
    def has_dynamic_shape(self) -> bool:  # type: ignore[override]
        return FUNCTIONS[self.function].ranks is not None

    @property
    def any_dtype(self) -> Sequence[str]:  # type: ignore[override]
        return self.input_names()

    @property
    def _most_nodes(self) -> int:
        return _MOST_NODES + _NODES_PER_ARRAY * (self.num_args + self.num_outputs)

    def output_names(self) -> Sequence[str]:
        return ["output"] if self.num_outputs == 1 else [f"output{index}" for index in range(self.num_outputs)]

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        return dtypes

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        given = self._given([Outline(_ANY_ENTRY, (), dtype) for dtype in dtypes])
        try:
            return FUNCTIONS[self.function].dtypes(given)[1]
        except TypeError as error:
            raise EngineError(str(error)) from error

    def output_shapes(self, shapes: Shapes) -> Shapes:
        # A free length equals its example, so it must stay out of the cache.
        are_fixed = all(type(length) is int for shape in shapes for length in shape)
        return (_output_shapes if are_fixed else _output_shapes.__wrapped__)(self, tuple(shapes))

    def on_arrays(self, inputs: Sequence[Any]) -> list[Any]:
        results = FUNCTIONS[self.function].on_arrays(self._given(inputs), inputs)
        return list(results) if isinstance(results, list | tuple) else [results]

    def lifted(self, shape: Any) -> Any:
        return shape

    def spelling(self) -> Spelling | None:
        return spelling_of(FUNCTIONS[self.function], self._given([*map(Input, range(self.num_args))]))

    def expansion(self, name: str, inputs: Sequence[Entry], specs: Sequence[Spec]) -> Sequence[Entry]:
        outlines = [Outline(entry, *spec) for entry, spec in zip(inputs, specs)]
        with outlining(name, self._most_nodes):
            results = self._results(name, outlines)
            read = _reached([each.entry for each in results], {*inputs})
            for unread in (each for each in outlines if each.entry not in read):
                results[0] = primitive(Beside, results[0], unread)
        return [each.entry for each in results]

    def _results(self, name: str, inputs: Sequence[Outline], checks_dtypes: bool = True) -> list[Outline]:
        defined = FUNCTIONS[self.function]
        try:
            with outlining(name, self._most_nodes):
                results = (defined if checks_dtypes else defined.untyped).computed(self._given(inputs))
        except (ValueError, TypeError, IndexError, ArithmeticError) as error:
            raise EngineError(str(error)) from error
        return [results] if isinstance(results, Outline) else list(results)

    def _given(self, inputs: Sequence[Any]) -> Arguments:
        readers = _READERS | {"input": inputs.__getitem__}
        tagged = json.loads(self.arguments, object_hook=lambda item: next(readers[tag](item[tag]) for tag in item))
        return dict(tagged)


@functools.lru_cache(4096)
def _output_shapes(op: NumpyCall, shapes: tuple[Shape, ...]) -> Shapes:
    outlines = [Outline(_ANY_ENTRY, shape, FLOAT32) for shape in shapes]
    if ranks := FUNCTIONS[op.function].ranks:
        return [(UNKNOWN,) * rank for rank in ranks(op._given(outlines))][: op.num_outputs]
    return [each.shape for each in op._results(op.function, outlines, checks_dtypes=False)]


def _reached(outputs: Sequence[Entry], inputs: set[Entry]) -> set[Entry]:
    """What they depend on, as far back as `inputs`."""
    found, pending = set(), list(outputs)
    while pending:
        if (entry := pending.pop()) not in found:
            found.add(entry)
            pending += () if entry in inputs else entry.node.inputs
    return found


def _of_numbers(name: str) -> DType:
    if not is_float(dtype := np.dtype(name)) and dtype.kind not in "biu":
        raise TypeError(f"{name} is no dtype of numbers.")
    return dtype


_READERS: dict[str, Any] = {
    "tuple": tuple,
    "dict": dict,
    "slice": lambda parts: slice(*parts),
    "ellipsis": lambda _: Ellipsis,
    "dtype": _of_numbers,
    "array": lambda parts: np.array(parts[0], _of_numbers(parts[1])).reshape(parts[2]),
}


def _written(value: Any, symbols: list[Symbol]) -> Any:
    """For JSON. Symbols are added to `symbols`."""
    match value:
        case Symbol():
            symbols.append(value)
            return {"input": len(symbols) - 1}
        case list() | range():
            return [_written(each, symbols) for each in value]
        case tuple():
            return {"tuple": _written(list(value), symbols)}
        case dict():
            return {"dict": _written([[*item] for item in value.items()], symbols)}
        case slice():
            return {"slice": _written([value.start, value.stop, value.step], symbols)}
        case np.ndarray():
            return {"array": [value.tolist(), value.dtype.name, value.shape]}
        case np.dtype() | type():
            return {"dtype": np.dtype(value).name}
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
    if value is Ellipsis:
        return {"ellipsis": None}
    raise TypeError(f"A function of symbols cannot take a {type(value).__name__}.")


def node_for(defined: Function, arguments: Arguments, name: str | None) -> Any:
    if arguments.get("out") is not None:
        raise TypeError(f"{defined.name}: a symbol cannot be written to, so it takes no out.")
    symbols: list[Symbol] = []
    # The executor's context decides where arrays live.
    text = json.dumps(_written([[key, None if key == "ctx" else each] for key, each in arguments.items()], symbols))
    attributes: dict[str, Any] = {"function": defined.name, "arguments": text, "name": name}
    attributes |= {"num_outputs": count} if (count := defined.count(arguments)) > 1 else {}
    made = compose(NumpyCall.name, symbols, attributes, defined.name.rpartition(".")[2].strip("_")).as_np_ndarray()
    return made if defined.listed(arguments) is None else list(made)
