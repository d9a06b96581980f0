"""Calling the engine's operators with true shapes: at once on arrays, and as new nodes on outlines."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import DType, Shape, Spec
from oarlock_engine.ir.graph import Entry, Node, blaming
from oarlock_engine.ir.operator import Operator
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.ir.rules import output_specs
from oarlock_engine.operators.shape.computed import Constant
from oarlock_engine.operators.shape.exact import ExactReshape
from oarlock_mx._placing import place_of
from oarlock_mx.context import current_context
from oarlock_mx.ndarray import _invoking
from oarlock_mx.numpy._array import ndarray
from oarlock_mx.numpy._methods import Methods

_outlining = contextvars.ContextVar[str | None]("numpy_outlining", default=None)


@dataclasses.dataclass(eq=False, repr=False)
class Outline(Methods):
    """An array of a graph that is being planned. It has no values."""

    entry: Entry
    shape: Shape
    dtype: DType

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: Spec(self.shape, self.dtype).size)

    def __len__(self) -> int:
        return self.shape[0]


@contextlib.contextmanager
def outlining(name: str) -> Iterator[None]:
    """Inside it, primitives give outlines, whose nodes have this name."""
    token = _outlining.set(name)
    try:
        yield
    finally:
        _outlining.reset(token)


def is_outlining() -> bool:
    return _outlining.get() is not None


def primitive(operator: str | type[Operator], *inputs: Any, **attributes: Any) -> Any:
    """Its output, or a list of several. One that has no inputs runs on the current context."""
    kind: Any = find_operator(operator) if isinstance(operator, str) else operator
    if kind.variadic and "num_args" not in kind.hints:
        attributes["num_args"] = len(inputs)
    with blaming(kind.name):
        op = (_parsed_once if all(map(_invoking.is_key, attributes.values())) else _parsed)(kind, **attributes)
        if (name := _outlining.get()) is not None:
            node = Node(name, op, tuple(each.entry for each in inputs))
            specs = output_specs(op, [Spec(each.shape, each.dtype) for each in inputs])
            results: list[Any] = [Outline(entry, *spec) for entry, spec in zip(node.visible_entries(), specs)]
    if name is None:
        results = _invoking.run(ndarray, op, inputs[0]._context if inputs else current_context(), inputs)
    return results[0] if len(results) == 1 else results


def _parsed(kind: type[Operator], /, **attributes: Any) -> Operator:
    op = kind.parse(attributes)
    vars(op)["has_numpy_shapes"] = True
    return op


_parsed_once = functools.lru_cache(4096, typed=True)(_parsed)


def reshaped(array: Any, shape: Shape) -> Any:
    """A view, if it is an array."""
    if isinstance(array, Outline):
        return primitive(ExactReshape, array, shape=shape)
    _parsed_once(ExactReshape, shape=shape).output_shapes([array.shape])
    return array._view_of_shape(shape, ("Reshape", {"shape": shape}))


def cast(array: Any, dtype: DType) -> Any:
    return array if array.dtype == dtype else primitive("Cast", array, dtype=dtype)


def constant(values: Any, dtype: DType) -> Any:
    """From host values, on the current context."""
    with np.errstate(all="ignore"):
        values = np.asarray(values).astype(dtype, copy=False)
    if not is_outlining():
        return ndarray(place_of(context := current_context()).array(values), context, is_private=True)
    if not values.size:
        return primitive("_zeros", shape=values.shape, dtype=dtype)
    flat = primitive(Constant, shape=(values.size,), data=Constant.packed(values), dtype=dtype)
    return reshaped(flat, values.shape)
