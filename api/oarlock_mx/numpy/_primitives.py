"""Calling the engine's operators with true shapes: at once on arrays, and as new nodes on outlines."""

import contextlib
import contextvars
import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import INT64, DType, Shape, Spec
from oarlock_engine.ir.graph import Entry, Node, blaming
from oarlock_engine.ir.operator import Operator
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.ir.rules import output_specs
from oarlock_engine.operators.shape.computed import Constant
from oarlock_engine.operators.shape.exact import ExactBroadcast, ExactReshape
from oarlock_engine.support.errors import EngineError
from oarlock_mx._placing import place_of
from oarlock_mx.context import current_context
from oarlock_mx.ndarray import _invoking
from oarlock_mx.numpy._array import ndarray
from oarlock_mx.numpy._methods import Methods

_outlining = contextvars.ContextVar[Iterator[str] | None]("numpy_outlining", default=None)
"""The names of the nodes that may still be made."""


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
def outlining(name: str, most: int) -> Iterator[None]:
    """Inside it, primitives give outlines, whose nodes have this name.

    There may be so many. A server infers the shapes of anyone's graph, and a few bytes can ask for a long loop.
    """
    token = _outlining.set(itertools.repeat(name, most))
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
    op = (_parsed_once if all(map(_invoking.is_key, attributes.values())) else _parsed)(kind, **attributes)
    if (names := _outlining.get()) is None:
        results: list[Any] = _invoking.run(ndarray, op, inputs[0]._context if inputs else current_context(), inputs)
    elif (name := next(names, None)) is None:
        raise EngineError("it stands for too many operators to be part of a graph. Call it outside a hybridized block.")
    else:
        node = Node(name, op, tuple(each.entry for each in inputs))
        with blaming(kind.name):
            specs = output_specs(op, [Spec(each.shape, each.dtype) for each in inputs])
        results = [Outline(entry, *spec) for entry, spec in zip(node.visible_entries(), specs)]
    return results[0] if len(results) == 1 else results


def _parsed(kind: type[Operator], /, **attributes: Any) -> Operator:
    with blaming(kind.name):
        # These are given lengths that may be free, in an export, and no parser takes those.
        op = kind(**attributes) if kind in (ExactReshape, ExactBroadcast) else kind.parse(attributes)
    vars(op)["has_numpy_shapes"] = True
    return op


_parsed_once = functools.lru_cache(4096, typed=True)(_parsed)


def reshaped(array: Any, shape: Shape) -> Any:
    """A view, if it is an array."""
    if array.shape == shape:
        return array
    if isinstance(array, Outline):
        return primitive(ExactReshape, array, shape=shape)
    _parsed_once(ExactReshape, shape=shape).output_shapes([array.shape])
    return array._view_of_shape(shape, ("Reshape", {"shape": shape}))


def cast(array: Any, dtype: DType) -> Any:
    return array if array.dtype == dtype else primitive("Cast", array, dtype=dtype)


def counting(stop: int, start: int = 0) -> Any:
    """The integers from `start` up to `stop`. They are made on the device, so they cost a plan nothing."""
    if stop <= start:
        return primitive("_zeros", shape=(0,), dtype=INT64)
    return primitive("_arange", start=start, stop=stop, dtype=INT64)


def constant(values: Any, dtype: DType) -> Any:
    """From host values, on the current context."""
    with np.errstate(all="ignore"):
        values = np.asarray(values).astype(dtype, copy=False)
    if not is_outlining():
        return ndarray(place_of(context := current_context()).array(values), context, is_private=True)
    if not values.ndim:
        return primitive("_full", shape=(), value=values.item(), dtype=dtype)
    if not values.size:
        return primitive("_zeros", shape=values.shape, dtype=dtype)
    flat = primitive(Constant, shape=(values.size,), data=Constant.packed(values), dtype=dtype)
    return reshaped(flat, values.shape)
