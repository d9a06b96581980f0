"""What a name in an ONNX model stands for, and building a graph's nodes on such things.

A scalar has the shape (), though its entry in the graph has MXNet's (1,).
"""

import collections
import contextvars
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.formats.onnx.reading.shapes import example, formula, is_free
from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.arrays import INT64, DType, as_dtype, holds_integer, is_float
from oarlock_engine.ir.attributes import attribute_text
from oarlock_engine.ir.graph import Entry, Node, blaming
from oarlock_engine.ir.recording.arithmetic import BOOL, broadcast_shape
from oarlock_engine.ir.recording.lengths import Length, LengthNeededError, same, smaller
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.ir.rules import checked_shapes, output_shapes
from oarlock_engine.operators.shape.computed import Constant
from oarlock_engine.support.errors import EngineError

_WITH_A_NUMBER = {
    **{"add": ("plus", "plus"), "sub": ("minus", "rminus"), "mul": ("mul", "mul"), "div": ("div", "rdiv")},
    **{"mod": ("mod", "rmod"), "power": ("power", "rpower"), "maximum": ("maximum",) * 2, "minimum": ("minimum",) * 2},
    **{"equal": ("equal",) * 2, "greater": ("greater", "lesser"), "greater_equal": ("greater_equal", "lesser_equal")},
}
"""By `broadcast_` operator: the `_scalar` ones, for a number on the right and on the left."""


class Building:
    def __init__(self) -> None:
        self.label = ""
        self.taken = collections.Counter[str]()
        self.measured: list[Tensor] = []
        """The arrays whose shapes formulas read."""
        self.batch: Length | None = None
        """Of a model that has a fixed batch size, which is taken to be free."""
        self.made: dict[Entry, tuple[str, Sequence[Tensor]]] = {}
        """The operator and the inputs of each entry."""

    def new_name(self) -> str:
        name = self.label
        while self.taken[name]:
            name = f"{self.label}_{self.taken[self.label]}"
            self.taken[self.label] += 1
        self.taken[name] += 1
        return name

    def length_of(self, tensor: "Tensor", axis: int, value: int) -> Length:
        if not any(each is tensor for each in self.measured):
            self.measured.append(tensor)
        return Length.of(value, "axis", f"{{{[each is tensor for each in self.measured].index(True)}}}[{axis}]")


building: contextvars.ContextVar[Building] = contextvars.ContextVar("building")


def _infix(name: str) -> tuple[Any, Any]:
    return lambda tensor, other: binary(name, tensor, other), lambda tensor, other: binary(name, other, tensor)


class Tensor:
    """Either an entry of the graph, or `known` already: as numbers, or as objects that follow from shapes."""

    __array_ufunc__ = None

    def __init__(self, shape: Sequence[Any], dtype: DType, entry: Entry | None = None, known: Any = None) -> None:
        self.shape, self.dtype, self._entry, self.known = tuple(shape), np.dtype(dtype), entry, known

    @classmethod
    def of(cls, given: Any, dtype: Any = None) -> "Tensor":
        if isinstance(given, Tensor):
            return given if dtype is None else given.astype(dtype)
        if is_free(given):
            given, number = np.empty((), object), given
            given[()] = number
        values = np.asarray(given)
        if values.dtype == object and any(map(is_free, values.flat)):
            return cls(values.shape, dtype or INT64, known=values)
        with np.errstate(all="ignore"):
            values = values if dtype is None else values.astype(dtype, copy=False)
        return cls(values.shape, values.dtype, known=values)

    rank = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    __add__, __radd__ = _infix("add")
    __sub__, __rsub__ = _infix("sub")
    __mul__, __rmul__ = _infix("mul")
    __truediv__, __rtruediv__ = _infix("div")
    __mod__, __rmod__ = _infix("mod")
    __pow__, __rpow__ = _infix("power")
    __gt__, __lt__ = _infix("greater")
    __ge__, __le__ = _infix("greater_equal")

    def __neg__(self) -> "Tensor":
        return op("negative", self)

    def __abs__(self) -> "Tensor":
        return op("abs", self)

    @property
    def is_constant(self) -> bool:
        return self.known is not None and self.known.dtype != object

    @property
    def number(self) -> Any:
        """Its one value, if it is a constant that has only one."""
        is_one = (
            self.is_constant
            and self.known.size
            and not any(np.multiply(self.known.strides, np.subtract(self.shape, 1)))
        )
        return self.known.flat[0].item() if is_one else None

    @property
    def entry(self) -> Entry:
        if self._entry is None:
            self._entry = self._materialized().entry
        return self._entry

    def _materialized(self) -> "Tensor":
        if 0 in self.shape:
            shape = tuple(map(example, self.shape))
            texts = {"shape": attribute_text(shape), "dtype": self.dtype.name}
            empty = legacy_shapes.parse(find_operator("_zeros"), texts, numpy=True)
            return Tensor(shape, self.dtype, Entry(Node(building.get().new_name(), empty, (), texts)))
        if not self.is_constant:
            return computed("_values_by", None, list(self.known.flat), dtype=self.dtype, gives=[self.size]).reshape(
                self.shape
            )
        values = np.atleast_1d(self.known)
        compact = values[tuple(slice(None if step else 1) for step in values.strides)]
        made = op("_constant", shape=compact.shape, data=Constant.packed(compact), dtype=as_dtype(self.dtype))
        return made.broadcast(values.shape)

    def astype(self, dtype: Any) -> "Tensor":
        if self.dtype == dtype:
            return self
        return Tensor.of(self.known, dtype) if self.is_constant else op("Cast", self, dtype=as_dtype(dtype))

    def reshape(self, shape: Sequence[Any]) -> "Tensor":
        known = math.prod(length for length in shape if length != -1)
        shape = tuple(self.size // known if length == -1 else length for length in shape)
        if example(math.prod(shape)) != example(self.size):
            raise EngineError(f"{self.shape} cannot be reshaped to {shape}.")
        if self.known is not None and not any(map(is_free, shape)):
            return Tensor(shape, self.dtype, known=self.known.reshape(shape))
        old, new = self.shape or (1,), shape or (1,)
        if len(old) == len(new) and all(map(same, old, new)):
            return Tensor(shape, self.dtype, self.entry)
        codes = [0 if is_free(n) and at < len(old) and same(n, old[at]) else n for at, n in enumerate(new)]
        if sum(map(is_free, codes)) > 1:
            return computed("_reshape_by", self, new, gives=shape)
        return op("Reshape", self, shape=tuple(-1 if is_free(code) else code for code in codes), gives=shape)

    def with_rank(self, rank: int) -> "Tensor":
        return self.reshape((1,) * (rank - self.rank) + self.shape)

    def along(self, axis: int, rank: int) -> "Tensor":
        """A vector, shaped to broadcast."""
        return self.reshape([self.size if at == axis % rank else 1 for at in range(rank)])

    def broadcast(self, shape: Sequence[Any]) -> "Tensor":
        whole = broadcast_shape(self.shape, shape)
        if self.known is not None and not any(map(is_free, whole)):
            return Tensor(whole, self.dtype, known=np.broadcast_to(self.known, whole))
        compact = self
        if self.number is not None:
            compact = Tensor.of(self.number, self.dtype)
        source = compact.with_rank(len(whole))
        grown = [1 if same(new, old) or example(old) != 1 else new for new, old in zip(whole, source.shape)]
        if any(map(is_free, grown)):
            return computed("_broadcast_by", source, grown, gives=whole)
        if set(grown) <= {1}:
            return source
        return op("broadcast_to", source, shape=tuple(n * (n > 1) for n in grown), gives=whole)

    def transpose(self, order: Sequence[int]) -> "Tensor":
        if list(order) == sorted(order):
            return self
        if self.known is not None:
            return Tensor([self.shape[axis] for axis in order], self.dtype, known=self.known.transpose(order))
        return op("transpose", self, axes=tuple(order))

    def moved(self, source: int, destination: int) -> "Tensor":
        order = [axis for axis in range(self.rank) if axis != source % self.rank]
        order.insert(destination % self.rank, source % self.rank)
        return self.transpose(order)

    def cut(self, axis: int, start: Any, stop: Any, step: int = 1) -> "Tensor":
        """As a Python slice along one axis."""
        axis, part = axis % self.rank, slice(example(start), example(stop), step)
        length, kept = self.shape[axis], range(example(self.shape[axis]))[part]
        is_fixed = not is_free(start) and not is_free(stop)
        if self.known is not None and is_fixed:
            return Tensor.of(self.known[(*[slice(None)] * axis, part)], self.dtype)
        if not is_free(length) and is_fixed and not kept:
            return Tensor.of(np.empty([0 if at == axis else example(n) for at, n in enumerate(self.shape)]), self.dtype)
        if is_fixed and step == 1 and not start and (stop is None or (not is_free(length) and stop >= length)):
            return self
        if is_fixed:
            made = op(
                "slice", self, begin=(*[None] * axis, start), end=(*[None] * axis, stop), step=(*[1] * axis, step)
            )
        else:
            made = computed("_slice_by", self, [*(None, None, 1) * axis, start, stop, step])
        count = _count(length, start, stop, step)
        count = count if example(count) == len(kept) else building.get().length_of(made, axis, len(kept))
        return Tensor((*self.shape[:axis], count, *self.shape[axis + 1 :]), self.dtype, made.entry)

    def take(self, indices: "Tensor", axis: int, mode: str = "clip") -> "Tensor":
        axis %= self.rank
        shape = self.shape[:axis] + indices.shape + self.shape[axis + 1 :]
        return op(
            "take",
            self,
            indices,
            axis=axis,
            mode=mode,
            gives=[*self.shape[:axis], *(indices.shape or (1,)), *self.shape[axis + 1 :]],
        ).reshape(shape)

    def reduced(self, operator: str, axes: Sequence[int], keepdims: bool = False, **attributes: Any) -> "Tensor":
        axes = sorted({axis % self.rank for axis in axes})
        shape = [1 if axis in axes else n for axis, n in enumerate(self.shape) if keepdims or axis not in axes]
        return op(operator, self, axis=tuple(axes), keepdims=keepdims, gives=shape, **attributes) if axes else self


def _count(length: Any, start: Any, stop: Any, step: int) -> Any:
    """Of a slice, if its bounds lie within the axis or its stop is fixed."""
    if not any(map(is_free, (length, start, stop))):
        return len(range(length)[start:stop:step])
    first, last = (
        default if bound is None else bound + length if example(bound) < 0 else bound
        for bound, default in zip((start, stop), (0, length) if step > 0 else (length - 1, -1))
    )
    if step > 0 and stop is not None and not is_free(stop) and stop > 1:
        last = smaller(stop, length)
    return (last - first + step - (1 if step > 0 else -1)) // step


def ops(name: str, /, *inputs: Tensor, gives: Sequence[Any] | None = None, **attributes: Any) -> list[Tensor]:
    """A node's outputs. `gives` is their shape, where that says more than the operator's rule would."""
    state, operator = building.get(), find_operator(name)
    texts = {key: attribute_text(value) for key, value in attributes.items() if value is not None}
    texts |= {"num_args": str(len(inputs))} if operator.variadic else {}
    with blaming(name):
        made = legacy_shapes.parse(operator, texts)
        shapes = [each.shape or (1,) for each in inputs]
        examples = [tuple(map(example, shape)) for shape in shapes]
        checked_shapes(made, examples, made.input_names())
        found, dtypes = output_shapes(made, examples), made.output_dtypes([each.dtype for each in inputs])
    entries = tuple(each.entry for each in inputs)
    outputs = [
        Tensor(*each) for each in zip(found, dtypes, Node(state.new_name(), made, entries, texts).visible_entries())
    ]
    for at, output in enumerate(outputs):
        state.made[output.entry] = name, inputs
        if gives is not None or (made.same_shape and inputs):
            output.shape = tuple(inputs[0].shape if gives is None else gives)
        elif any(is_free(length) for shape in shapes for length in shape):
            try:
                output.shape = tuple(output_shapes(made, shapes)[at])
            except LengthNeededError:
                output.shape = tuple(state.length_of(output, axis, n) for axis, n in enumerate(output.shape))
    return outputs


def op(name: str, /, *inputs: Tensor, gives: Sequence[Any] | None = None, **attributes: Any) -> Tensor:
    return ops(name, *inputs, gives=gives, **attributes)[0]


def computed(name: str, data: Tensor | None, numbers: Sequence[Any], /, **attributes: Any) -> Tensor:
    """A node with formulas for these numbers. It also takes the arrays whose shapes those read."""
    text, measured = ", ".join("None" if each is None else formula(each) for each in numbers), building.get().measured
    read, own = [*dict.fromkeys(re.findall(r"\{(\d+)\}", text))], [data] if data else []
    text = re.sub(r"\{(\d+)\}", lambda match: f"x{len(own) + read.index(match[1])}", text)
    return op(name, *own, *(measured[int(each)] for each in read), formulas=text, **attributes)


def binary(name: str, left: Any, right: Any) -> Tensor:
    """A `broadcast_` operator. A comparison gives 1 or 0 in its operands' dtype, as MXNet's do."""
    dtype = next(each.dtype for each in (left, right) if isinstance(each, Tensor))
    left, right = Tensor.of(left, dtype), Tensor.of(right, dtype)
    shape = broadcast_shape(left.shape, right.shape)
    for side, (array, other) in enumerate(((left, right), (right, left))):
        number = other.number
        fits = number is not None and (is_float(dtype) or holds_integer(INT64, number)) and dtype != BOOL
        if fits and name in _WITH_A_NUMBER and math.isfinite(number):
            return op(f"_{_WITH_A_NUMBER[name][side]}_scalar", array, scalar=number).broadcast(shape)
    return op(f"broadcast_{name}", left, right, gives=shape)


def where(condition: Tensor, chosen: Any, otherwise: Any) -> Tensor:
    dtype = next(each.dtype for each in (chosen, otherwise) if isinstance(each, Tensor))
    sides = [Tensor.of(each, dtype) for each in (chosen, otherwise)]
    shape = broadcast_shape(condition.shape, *(side.shape for side in sides))
    return op("where", condition.broadcast(shape), *(side.broadcast(shape) for side in sides), gives=shape)


def arange(count: Any, dtype: DType = INT64) -> Tensor:
    if is_free(count):
        return computed("_arange_by", None, [count], dtype=dtype, gives=[count])
    return Tensor.of(np.arange(count), dtype)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    kept = [part for part in parts if 0 not in part.shape] or parts[:1]
    return kept[0] if len(kept) == 1 else op("Concat", *kept, dim=axis % kept[0].rank)
