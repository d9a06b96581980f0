"""The operator that stands for a call of an `mx.np` function in a graph."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, DType, Spec
from oarlock_engine.ir.composites import Composite
from oarlock_engine.ir.graph import Entry, Node
from oarlock_engine.ir.operator import PartialDTypes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.shape.exact import Beside
from oarlock_engine.support.errors import EngineError, refusal
from oarlock_mx.numpy._function import Arguments, Function
from oarlock_mx.numpy._methods import FUNCTIONS
from oarlock_mx.numpy._primitives import Outline, outlining, primitive
from oarlock_mx.symbol.symbol import Symbol, compose

_ANY_ENTRY = Entry(Node("input"))


@register("_np_call")
class NumpyCall(Composite):
    """The `mx.np` function of this name. `arguments` is JSON, in which `{"input": 0}` is the first input."""

    num_args: int
    function: str
    arguments: str

    inputs = ()
    variadic = True

    def __post_init__(self) -> None:
        if not isinstance(FUNCTIONS.get(self.function), Function):
            raise EngineError(refusal(f"mx.np.{self.function}"))

    @property
    def title(self) -> str:
        return self.function

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return FUNCTIONS[self.function].is_random

    @property
    def any_dtype(self) -> Sequence[str]:  # type: ignore[override]
        return self.input_names()

    @functools.cached_property
    def _count(self) -> int:
        return FUNCTIONS[self.function].count(self._given([None] * self.num_args))

    def output_names(self) -> Sequence[str]:
        return ["output"] if self._count == 1 else [f"output{index}" for index in range(self._count)]

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        return dtypes

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        given = self._given([Outline(_ANY_ENTRY, (), dtype) for dtype in dtypes])
        return FUNCTIONS[self.function].dtypes(given)[1]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        outlines = [Outline(_ANY_ENTRY, shape, FLOAT32) for shape in shapes]
        return [each.shape for each in self._results(self.function, outlines, checks_dtypes=False)]

    def lifted(self, shape: Any) -> Any:
        return shape

    def expansion(self, name: str, inputs: Sequence[Entry], specs: Sequence[Spec]) -> Sequence[Entry]:
        outlines = [Outline(entry, *spec) for entry, spec in zip(inputs, specs)]
        with outlining(name):
            results = self._results(name, outlines)
            read = _reached([each.entry for each in results], {*inputs})
            for unread in (each for each in outlines if each.entry not in read):
                results[0] = primitive(Beside, results[0], unread)
        return [each.entry for each in results]

    def _results(self, name: str, inputs: Sequence[Outline], checks_dtypes: bool = True) -> list[Outline]:
        defined = FUNCTIONS[self.function]
        try:
            with outlining(name):
                results = (defined if checks_dtypes else defined.untyped()).computed(self._given(inputs))
        except (ValueError, TypeError, IndexError) as error:
            raise EngineError(str(error)) from error
        return [results] if isinstance(results, Outline) else list(results)

    def _given(self, inputs: Sequence[Any]) -> Arguments:
        readers = _READERS | {"input": inputs.__getitem__}
        tagged = json.loads(self.arguments, object_hook=lambda item: next(readers[tag](item[tag]) for tag in item))
        return dict(tagged)


def _reached(outputs: Sequence[Entry], inputs: set[Entry]) -> set[Entry]:
    """What they depend on, as far back as `inputs`."""
    found, pending = set(), list(outputs)
    while pending:
        if (entry := pending.pop()) not in found:
            found.add(entry)
            pending += () if entry in inputs else entry.node.inputs
    return found


_READERS: dict[str, Any] = {
    "tuple": tuple,
    "dict": dict,
    "slice": lambda parts: slice(*parts),
    "ellipsis": lambda _: Ellipsis,
    "dtype": np.dtype,
    "array": lambda parts: np.array(parts[0], parts[1]).reshape(parts[2]),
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
    attributes = {"function": defined.name, "arguments": text, "name": name}
    made = compose(NumpyCall.name, symbols, attributes, defined.name.rpartition(".")[2].strip("_")).as_np_ndarray()
    return made if defined.outputs is None else list(made)
