"""Holding what an operator's functions return to what they must."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Shape
from oarlock_jobs.custom_ops.functions.definition import Definition
from oarlock_mx._custom import OperatorMistake


class WrongShape(OperatorMistake):
    pass


def outputs_of(definition: Definition, returned: Any) -> list[Any]:
    results = _listed(returned)
    if returned is not None and len(results) != len(definition.outputs):
        raise OperatorMistake(
            f"forward returned {len(results)} arrays, but the operator has {len(definition.outputs)} output(s). "
            f"Say how many it has: custom_op(outputs={len(results)})."
        )
    return [
        _array(result, f"forward must return an array for {name!r}")
        for name, result in zip(definition.outputs, results)
    ]


def gradients_of(definition: Definition, returned: Any, shapes: Sequence[Shape]) -> list[Any]:
    results = _listed(returned)
    if len(results) != len(definition.inputs):
        raise OperatorMistake(
            f"backward returned {len(results)} value(s), but must return one for each input "
            f"({', '.join(definition.inputs)}). Return None for an input that has no gradient."
        )
    for at, (name, shape) in enumerate(zip(definition.inputs, shapes)):
        if results[at] is not None:
            results[at] = _array(results[at], f"backward must return an array or None for {name!r}")
            if shape_of(results[at]) != shape:
                raise WrongShape(
                    f"backward gave shape {results[at].shape} for {name!r}, which has {shape}. Gradients come in the "
                    "order of the inputs, and that of a broadcast input must be summed back to its shape."
                )
    return results


def shape_of(result: Any) -> Shape:
    """Every array in a graph has an axis."""
    return tuple(result.shape) or (1,)


def _listed(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, tuple | list) else [returned]


def _array(value: Any, rule: str) -> Any:
    if isinstance(value, numbers.Real | np.generic):
        return np.asarray(value)
    if not (hasattr(value, "shape") and hasattr(value, "dtype")):
        raise OperatorMistake(f"{rule}, not {'None' if value is None else type(value).__name__}.")
    return value
