"""The arrays that an operator is tried on: those given, and made-up ones for the rest."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, Shape, Spec, as_dtype, is_float
from oarlock_engine.ir.rules import checked_shapes
from oarlock_jobs.custom_ops.functions.definition import choices
from oarlock_mx._custom import Custom
from oarlock_mx.ndarray.ndarray import NDArray

Given = np.ndarray | Shape | None


def given_inputs(op: Custom, inputs: Any) -> list[Given]:
    """An array, a shape or None for each of the operator's inputs and auxiliary states."""
    names = list(op.input_names())
    if not isinstance(inputs, Mapping):
        listed = inputs if isinstance(inputs, list | tuple) and not _is_shape(inputs) else [inputs]
        if len(listed) > len(names):
            raise ValueError(f"{op.op_type} takes {len(names)} input(s) ({', '.join(names)}), but got {len(listed)}.")
        inputs = dict(zip(names, listed))
    for name in inputs:
        if name not in names:
            raise ValueError(f"{op.op_type} has no input {name!r}. {choices(name, names)}")
    given = [_given(name, inputs.get(name)) for name in names]
    if given and given[0] is None:
        raise ValueError(f"check_op needs an array or a shape for {names[0]!r}.")
    return given


def input_specs(op: Custom, given: Sequence[Given]) -> list[Spec]:
    names = op.input_names()
    shapes = checked_shapes(op, [item.shape if isinstance(item, np.ndarray) else item for item in given], names)
    dtypes = [item.dtype if isinstance(item, np.ndarray) else None for item in given]
    expected = op.expected_dtypes([FLOAT32 if dtype is None else dtype for dtype in dtypes[:1]] + dtypes[1:])
    specs = []
    for name, shape, dtype, wanted in zip(names, shapes, dtypes, expected):
        if shape is None:
            raise ValueError(f"check_op needs an array or a shape for {name!r}: it does not follow from the others.")
        specs.append(Spec(shape, next(choice for choice in (wanted, dtype, FLOAT32) if choice is not None)))
    return specs


def filled(op: Custom, given: Sequence[Given], specs: Sequence[Spec], seed: int, positive: bool) -> list[np.ndarray]:
    """With `positive`, made-up values suit a logarithm, a root or a probability."""
    rng, arrays = np.random.default_rng(seed), []
    for name, item, (shape, dtype) in zip(op.input_names(), given, specs):
        if isinstance(item, np.ndarray):
            values = item
        elif name in op.aux_names():
            values = np.zeros(shape)
        elif "label" in name or not is_float(dtype):
            values = rng.permutation(np.arange(np.prod(shape)) % _classes(shape, specs[0].shape)).reshape(shape)
        else:
            values = rng.uniform(0.1, 0.9, shape) if positive else rng.normal(size=shape)
        arrays.append(values.astype(dtype, order="C"))
    return arrays


def is_label(name: str, values: np.ndarray) -> bool:
    """Whether nobody expects a gradient for it."""
    return bool(re.search("label|target|mask|^gt", name)) or np.array_equal(values, np.round(values))


def _classes(labels: Shape, scores: Shape) -> int:
    """Classes lie along axis 1 or the last one. Labels as large as the scores are zeros and ones."""
    return min(scores[1], scores[-1]) if len(labels) < len(scores) else 2


def _is_shape(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(length, int | np.integer) for length in value)


def _given(name: str, value: Any) -> Given:
    if value is None:
        return None
    if _is_shape(value):
        if min(value, default=0) < 1:
            raise ValueError(f"The shape of {name!r} must have positive lengths, not {value}.")
        return tuple(map(int, value))
    if not isinstance(value, NDArray | np.ndarray | list):
        raise TypeError(f"{name!r} must be an array, or a tuple that is its shape, not {value!r}.")
    array = np.atleast_1d(np.asarray(value, FLOAT32 if isinstance(value, list) else None))
    # NumPy's default is not what a job would feed the operator.
    return array.astype(FLOAT32 if isinstance(value, np.ndarray) and array.dtype == FLOAT64 else as_dtype(array.dtype))
