"""Finding the shapes and dtypes of an operator's outputs, by running its forward on made-up host arrays."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, DType, Shape, Spec, is_float
from oarlock_jobs.custom_ops.functions.definition import Definition
from oarlock_jobs.custom_ops.functions.results import outputs_of, shape_of
from oarlock_mx._custom import OperatorMistake, seeded_apart
from oarlock_mx.context import cpu

_INT32 = np.dtype("int32")
_DTYPE_GUESSES = 8


class ProbeFailed(OperatorMistake):
    pass


class InputChanged(OperatorMistake):
    pass


def probe(definition: Definition, attributes: Mapping[str, Any], inputs: Sequence[Spec]) -> list[Spec]:
    """Ones suit a divisor or a size, and zeros an index, so it tries both."""
    errors = []
    for fill in (1, 0):
        arrays = {name: np.full(spec.shape, fill, spec.dtype) for name, spec in zip(definition.inputs, inputs)}
        try:
            with seeded_apart(0), cpu(), np.errstate(all="ignore"):
                returned = definition.forward({**arrays, **attributes, "xp": np, "is_train": False})
        except Exception as error:
            errors.append(error)
            continue
        for name, array in arrays.items():
            if (array != fill).any():
                raise InputChanged(f"forward changed its input {name!r}, which other nodes read. Edit a copy.")
        results = outputs_of(definition, returned)
        return [Spec(shape_of(result), _kept_dtype(np.dtype(result.dtype), inputs)) for result in results]
    given = ", ".join(f"{name} {spec.shape} {spec.dtype}" for name, spec in zip(definition.inputs, inputs))
    raise ProbeFailed(
        f"forward was tried on NumPy arrays of ones and of zeros ({given}) to find its outputs' shapes and dtypes, and "
        f"raised {type(errors[0]).__name__}: {str(errors[0]).rstrip('.')}. If it needs real data or a GPU, declare "
        "every output in custom_op(shapes=...)."
    ) from errors[0]


def dtype_guesses(declared: Sequence[DType | None]) -> Iterator[list[DType]]:
    """Shapes are inferred before dtypes, and a forward may index with an input. The last ones are likeliest to."""
    options = [(FLOAT32, _INT32) if dtype is None else (dtype,) for dtype in declared]
    return map(list, itertools.islice(itertools.product(*options), _DTYPE_GUESSES))


def small_shapes() -> list[Shape]:
    """To try when dtypes are asked for before any shape is known."""
    return [(2,) * rank for rank in (2, 1, 4, 3)]


def working_dtype(dtypes: Sequence[DType]) -> DType:
    return next((dtype for dtype in dtypes if is_float(dtype)), FLOAT32)


def _kept_dtype(dtype: DType, inputs: Sequence[Spec]) -> DType:
    """NumPy slips into float64 easily, and every layer after this one would follow it."""
    dtypes = [spec.dtype for spec in inputs]
    return working_dtype(dtypes) if dtype == FLOAT64 and FLOAT64 not in dtypes else dtype
