"""Running an operator on NDArrays. Their methods call it, so their class is given to it, as `kind`."""

from __future__ import annotations

import functools
import math
import operator as operators
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.graph import blaming
from oarlock_engine.ir.operator import Arrays, Operator
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.remote.calls import call_on
from oarlock_engine.runtime.eager import EagerCall
from oarlock_mx import _precision, _shape_mode, _tape
from oarlock_mx._calling import split_arguments
from oarlock_mx._placing import calling, device_for
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context, current_context
from oarlock_mx.ndarray._truth import gives_truth

if TYPE_CHECKING:
    from oarlock_mx.ndarray.ndarray import NDArray

_IS_TRUTH = operators.attrgetter("_is_truth")


@functools.lru_cache(4096, typed=True)
def _parsed_once(operator: type[Operator], numpy_shapes: bool, /, **attributes: Any) -> Operator:
    return legacy_shapes.parse(operator, attributes, numpy_shapes)


def parsed(operator: type[Operator], attributes: dict[str, Any]) -> Operator:
    numpy_shapes = _shape_mode.current.get().is_numpy
    if operator.runs_user_code or not all(map(is_key, attributes.values())):
        return legacy_shapes.parse(operator, attributes, numpy_shapes)
    return _parsed_once(operator, numpy_shapes, **attributes)  # type: ignore[arg-type]


def is_key(value: Any) -> bool:
    """Whether all values of its type that equal it mean the same."""
    if (kind := type(value)) is float:
        return value != 0 or math.copysign(1, value) > 0
    if kind is tuple:
        return all(type(item) is int or item is None for item in value)
    return kind in (int, bool, str, type) or value is None or isinstance(value, np.dtype)


def _describe_like(target: NDArray, operator: type[Operator], attributes: dict[str, Any]) -> None:
    """An operator with no inputs takes the shape and dtype that it was not told from the array that it fills."""
    for name, value in (("shape", target.shape), ("dtype", target.dtype)):
        if name in operator.__dataclass_fields__ and attributes.get(name) is None:
            attributes[name] = value


def run(
    kind: type[NDArray], op: Operator, context: Context, inputs: Sequence[NDArray], out: Any = None
) -> list[NDArray]:
    """Its visible outputs, as arrays of `kind`. A lazy update writes to `out` itself, and gives that."""
    is_sparse = op.makes_sparse
    for value in inputs:
        is_sparse = is_sparse or value._is_sparse
        if value._context is not context and value._context._device is not context._device:
            raise MXNetError(
                f"{op.name}: its inputs are on {context} and {value.context}. Move one with as_in_context."
            )
    if is_sparse:
        # That module needs this one.
        from oarlock_mx.ndarray._sparse_forms import run_sparse

        if found := run_sparse(kind, op, context, inputs, out):
            return found
    if policy := _precision.policy_on(context):
        dtypes = policy.input_dtypes(op, [value._stored.dtype for value in inputs])
        op = _precision.scaled(op, _precision.loss_scale())
        inputs = [
            value if value._stored.dtype == dtype else value.astype(dtype) for value, dtype in zip(inputs, dtypes)
        ]
    is_train = _tape.training.get()
    device = device_for(context, inputs, is_train and op.meets)
    read_only = 0 if op.runs_user_code else len(inputs) - len(op.aux_names())
    arrays = [value._stored if value._device is device else device.take(value._stored) for value in inputs[:read_only]]
    for value in inputs[read_only:]:
        arrays.append(value._written_on(device))
    sources = [*map(_tape.source_of, inputs)] if _tape.recording.get() else ()
    wanted = tuple(map(bool, sources)) if any(sources) else ()
    if op.is_random or op.runs_user_code:
        with calling(context, device, op.is_random, op.runs_user_code) as draws:
            call = call_on(device, op, arrays, is_train, wanted, draws)
    else:
        call = call_on(device, op, arrays, is_train, wanted)
    results = [kind(array, context, is_private=not op.runs_user_code) for array in call.take_outputs()]
    for at in range(read_only, len(inputs)):
        inputs[at]._take_back_from(arrays[at])
    if not wanted:
        return results
    if isinstance(call, EagerCall):
        for value, kept in call.lenders(inputs, results):
            _tape.lend(value, kept)

    def backward_of_user_code(grads: Arrays) -> Arrays:
        with calling(context, device, 0, True) as draws:
            return call.backward(grads, draws)

    if op.runs_user_code:
        vars(backward_of_user_code)["made_by"] = op, None
    _tape.link(sources, results, backward_of_user_code if op.runs_user_code else call.backward)
    return results


def _any_call(
    kind: type[NDArray], name: str, args: Sequence[Any], kwargs: dict[str, Any], targets: Sequence[NDArray]
) -> tuple[Operator, Sequence[NDArray]]:
    operator = find_operator(name)
    arguments = split_arguments(operator, args, kwargs, kind)
    if targets and not operator.inputs:
        _describe_like(targets[0], operator, arguments.attributes)
    with blaming(operator.name):
        op = parsed(operator, arguments.attributes)
        inputs = arguments.inputs_for(op)
        for input_name, value in zip(op.input_names(), inputs):
            if value is None:
                raise MXNetError(f"its input {input_name!r} is missing.")
    return op, inputs


def _usual_call(
    kind: type[NDArray], name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Operator, Sequence[NDArray]] | None:
    """The same, remembered, for a call that gives its inputs by position and its attributes by name."""
    for value in args:
        if not isinstance(value, kind):
            return None
    if not args or (kwargs and not all(map(is_key, kwargs.values()))):
        return None
    op = _usual_operator(kind, name, len(args), _shape_mode.current.get().is_numpy, **kwargs)  # type: ignore[arg-type]
    return None if op is None else (op, args)


@functools.lru_cache(4096, typed=True)
def _usual_operator(
    kind: type[NDArray], name: str, count: int, numpy_shapes: bool, /, **attributes: Any
) -> Operator | None:
    """`numpy_shapes` only keeps the two modes apart in the cache."""
    if find_operator(name).runs_user_code:
        return None
    return _any_call(kind, name, [kind.__new__(kind)] * count, attributes, ())[0]


def invoke(kind: type[NDArray], name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run the operator `name`: one NDArray comes back, or a list if it has several outputs."""
    kwargs.pop("name", None)
    out, context = kwargs.pop("out", None), kwargs.pop("ctx", None)
    targets = [] if out is None else list(out) if isinstance(out, list | tuple) else [out]
    if targets and not all(isinstance(target, kind) for target in targets):
        raise TypeError(f"{name}: out must be an NDArray, or a list with one for each output.")
    if context is not None and not isinstance(context, Context):
        raise TypeError(f"{name}: ctx must be a Context such as mx.cpu(), not {context!r}.")
    op, inputs = _usual_call(kind, name, args, kwargs) or _any_call(kind, name, args, kwargs, targets)
    context = (inputs or targets)[0]._context if inputs or targets else context or current_context()
    results = run(inputs[0]._kind if inputs else kind, op, context, inputs, out)
    results[0]._is_truth = gives_truth(op, map(_IS_TRUTH, inputs))
    if out is None:
        return results[0] if len(results) == 1 else results
    shapes, room = ([array.shape for array in arrays] for arrays in (results, targets))
    if shapes != room:
        raise MXNetError(f"{op.name}: its outputs have shapes {shapes}, but out has {room}.")
    for result, target in zip(results, targets):
        if result is not target:
            result.copyto(target)
    return out
