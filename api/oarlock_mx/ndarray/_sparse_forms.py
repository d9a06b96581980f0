"""Running an operator on sparse arrays: in the form that `_storage` names, on the entries there are, or densely."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import INT64, Array, Spec
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.ir.graph import blaming
from oarlock_engine.ir.operator import Arrays, Operator
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.ir.rules import output_specs
from oarlock_engine.remote.calls import call_on
from oarlock_engine.runtime import sparse
from oarlock_engine.runtime.sparse import CSR, DENSE, ROW_SPARSE, Sparse, densely, values_at
from oarlock_mx import _tape
from oarlock_mx._storage import sparse_form
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.ndarray import _invoking
from oarlock_mx.ndarray._sparse_array import host_indices, wrapped
from oarlock_mx.ndarray.ndarray import NDArray

_Backward = Callable[[Any], Sequence[Any]]
"""From the output's gradient to the inputs'. Any of them may be sparse."""
_Result = tuple[Any, _Backward]


@dataclasses.dataclass
class _Call:
    op: Any
    device: Device
    inputs: list[Any]
    """Dense or sparse, and on `device`."""
    output: Spec
    stype: str
    wanted: tuple[bool, ...]

    def compute(self, arrays: Sequence[Array], op: Operator | None = None) -> Array:
        eager = call_on(self.device, op or self.op, list(arrays), _tape.training.get(), ())
        return self.device.contiguous(eager.take_outputs()[0])

    def gradients(self, arrays: Sequence[Array], grad: Array) -> Arrays:
        """By the dense operator, whose forward is made again."""
        eager = call_on(self.device, self.op, list(arrays), _tape.training.get(), self.wanted)
        eager.take_outputs()
        return eager.backward([grad])

    def dense_backward(self) -> _Backward:
        """An entry that an input lacks has a gradient all the same."""
        device, kept = self.device, self.kept()
        return lambda grad: self.gradients([densely(each, device) for each in kept], densely(grad, device))

    def kept(self) -> list[Any]:
        """The inputs as they are now, if there is to be a backward."""
        if not any(self.wanted):
            return []
        return [each if isinstance(each, Sparse) else self.device.array(each) for each in self.inputs]

    def densely(self) -> _Result:
        return self.compute([densely(each, self.device) for each in self.inputs]), self.dense_backward()

    def on_host(self, position: int) -> np.ndarray:
        return host_indices(HOST.take(self.inputs[position]))


def run_sparse(
    kind: type[NDArray], op: Operator, context: Context, inputs: Sequence[NDArray], out: Any
) -> list[NDArray] | None:
    """None if its inputs are dense after all, and it has no sparse form."""
    if (form := sparse_form(op, [each.stype for each in inputs])) is None:
        return _on_dense_copies(kind, op, context, inputs) if any(each._is_sparse for each in inputs) else None
    with blaming(op.name):
        output = output_specs(op, [Spec.of(each._stored) for each in inputs])[0]
        if form.method == "update":
            return [_lazy_update(op, inputs, out)]
        sources = [*map(_tape.source_of, inputs)] if _tape.recording.get() else [None] * len(inputs)
        wanted = tuple(source is not None and has for source, has in zip(sources, op.differentiable_inputs()))
        # The work goes to the largest input, which may be a table.
        device = max(inputs, key=lambda each: 0 if each.stype == CSR else each.size)._device
        arrays = [each._parts.on(device) if each._is_sparse else device.take(each._stored) for each in inputs]
        call = _Call(op, device, arrays, output, form.stype, wanted)
        stored, gradients = _METHODS[form.method](call)
        stored = sparse.as_stype(stored, form.stype, device)
    result = kind(stored, context) if form.stype == DENSE else wrapped(stored, context)

    @_tape.takes_sparse
    def backward(grads: Arrays) -> Arrays:
        if (grad := grads[0]) is None or not any(wanted):
            return []
        return gradients(grad.on(device) if isinstance(grad, Sparse) else device.take(grad))

    vars(backward)["made_by"] = op, None
    _tape.link(sources, [result], backward)
    return [result]


def _on_dense_copies(kind: type[NDArray], op: Operator, context: Context, inputs: Sequence[NDArray]) -> list[NDArray]:
    dense = [each.tostype(DENSE) if each._is_sparse else each for each in inputs]
    if op.name == "FullyConnected" and inputs[2:] and inputs[2].shape[1:] == (1,):
        # Beside a row_sparse weight, MXNet takes the bias as a column.
        dense[2] = dense[2].reshape(-1)
    results = _invoking.run(kind, op, context, dense)
    with _tape.modes(records=False):
        for at in range(len(inputs) - len(op.aux_names()), len(inputs)):
            if inputs[at]._is_sparse:
                dense[at].copyto(inputs[at])
    return results


def _cast(call: _Call) -> _Result:
    (data,), device = call.inputs, call.device
    if (result := sparse.as_stype(data, call.stype, device)) is data:
        result = data.copy(device) if isinstance(data, Sparse) else device.array(data)
    return result, lambda grad: [grad]


def _retain(call: _Call) -> _Result:
    rows, device = call.on_host(1), call.device
    return sparse.retained(call.inputs[0], rows, device), lambda grad: [sparse.retained(grad, rows, device)]


def _lookup(call: _Call) -> _Result:
    device, table, shape = call.device, call.inputs[1], call.inputs[1].shape
    rows = call.on_host(0).clip(0, shape[0] - 1)

    def backward(grad: Any) -> Sequence[Any]:
        # A copy, since another backward may give memory that it uses again.
        return [None, Sparse.of_terms(ROW_SPARSE, shape, rows.ravel(), device.array(densely(grad, device)), device)]

    return values_at(table, rows, device), backward


def _entries(call: _Call) -> _Result:
    """An elementwise operator, or one that takes each row alone."""
    device, name, stype, shape = call.device, call.op.name, call.stype, call.inputs[0].shape
    is_broadcast = name.startswith("broadcast")
    if is_broadcast and call.output.shape != shape:
        return call.densely()
    owned = [each.keys for each in call.inputs if isinstance(each, Sparse)]
    keys = functools.reduce(np.intersect1d if "mul" in name else np.union1d, owned[: 1 if "div" in name else None])
    result = Sparse.zeros(stype, call.output.shape, call.output.dtype, device)
    if len(keys) and name != "zeros_like":
        result = result.holding(call.compute([_operand(call, each, keys) for each in call.inputs]), keys)
    kept = call.kept()

    def backward(grad: Any) -> Sequence[Any]:
        if stype == ROW_SPARSE and isinstance(grad, Sparse) and grad.stype == stype:
            return _by_rows(call, kept, grad.keys, grad.values)
        if name == "_square_sum":
            return _by_rows(call, kept, keys, values_at(grad, keys, device))
        return call.gradients([densely(each, device) for each in kept], densely(grad, device))

    return result, backward


def _operand(call: _Call, array: Any, keys: np.ndarray) -> Array:
    shape = call.inputs[0].shape
    if isinstance(array, Sparse) and array.keys is keys:
        return array.values
    if array.shape != shape:
        height, width = (1, *array.shape)[-2:]
        keys = keys // shape[1] % height * width + keys % shape[1] % width
    return values_at(array, keys, call.device, call.stype)


def _by_rows(call: _Call, inputs: Sequence[Any], rows: np.ndarray, grad: Array) -> Sequence[Any]:
    if not len(rows):
        return []
    found = call.gradients([values_at(each, rows, call.device) for each in inputs], grad)
    return [
        None if values is None else Sparse(ROW_SPARSE, each.shape, rows, call.device.array(values), call.device)
        for each, values in zip(inputs, found)
    ]


def _dot(call: _Call) -> _Result:
    """With one csr factor. Where that is on the right, it is the transpose of a product that has it on the left."""
    op, device = call.op, call.device
    is_csr = [isinstance(each, Sparse) and each.stype == CSR for each in call.inputs]
    at = int(is_csr[0])
    matrix, other = call.inputs[1 - at], call.inputs[at]
    transposes, turns = (op.transpose_a, op.transpose_b) if at else (not op.transpose_b, not op.transpose_a)
    if sum(is_csr) != 1 or call.wanted[1 - at] or ((turns or not at) and other.ndim != 2):
        return call.densely()

    def turned(array: Any, turn: bool) -> Any:
        return call.compute([densely(array, device)], find_operator("transpose")()) if turn else array

    def product(factor: Any, transposed: bool) -> Any:
        return matrix.transposed_times(densely(factor, device), device) if transposed else matrix.times(factor, device)

    def backward(grad: Any) -> Sequence[Any]:
        found = turned(product(turned(grad, not at), not transposes), turns)
        return [None, found] if at else [found]

    return turned(product(turned(other, turns), transposes), not at), backward


def _reduce(call: _Call) -> _Result:
    op, device, (data,), (shape, dtype) = call.op, call.device, call.inputs, call.output
    if op.name == "_contrib_getnnz":
        if data.stype != CSR:
            return call.densely()
        slots = data.keys * 0 if op.axis is None else data.keys // data.shape[1] if op.axis % 2 else data.indices
        return device.array(np.bincount(slots, minlength=shape[0]).astype(INT64)), lambda grad: []
    axes = op._axes(data.ndim)
    is_whole, is_sum = len(axes) == data.ndim, op.name in ("sum", "mean")
    if not len(data.keys):
        result = device.zeros(shape, dtype)
    elif is_whole and (op.name != "norm" or data.stype == ROW_SPARSE or op.axis is None):
        whole = dataclasses.replace(op, axis=None, keepdims=False) if op.name != "mean" else find_operator("sum")()
        result = sparse.sums_by_slot(device, call.compute([data.values], whole), np.zeros(1, INT64), shape)
    elif is_sum and data.stype == CSR and len(axes) == 1:
        slots = data.keys // data.shape[1] if axes[0] else data.indices
        sums = sparse.sums_by_slot(device, data.values, slots, (data.shape[1 - axes[0]],))
        result = values_at(sums, np.arange(call.output.size).reshape(shape), device)
    else:
        return call.densely()
    if op.name == "mean":
        result = call.compute([result], find_operator("_div_scalar").parse({"scalar": data.size // call.output.size}))
    return result, call.dense_backward()


def _slice(call: _Call) -> _Result:
    (data,), op, shape = call.inputs, call.op, call.output.shape
    top, left = (range(length)[start:].start for length, start in zip(data.shape, (*op.begin, None)))
    rows = data.rows(np.arange(top, top + shape[0]))
    if shape[1] != data.shape[1]:
        columns = rows.indices - left
        inside = np.flatnonzero((columns >= 0) & (columns < shape[1]))
        keys = rows.keys[inside] // data.shape[1] * shape[1] + columns[inside]
        rows = rows.holding(values_at(rows.values, inside, call.device), keys, shape)
    return rows, call.dense_backward()


def _take(call: _Call) -> _Result:
    data, rows, count = call.inputs[0], call.on_host(1), call.inputs[0].shape[0]
    if rows.ndim != 1:
        raise MXNetError(f"the rows of a csr array are taken by a vector, not by an array of shape {rows.shape}.")
    if call.op.mode == "raise" and len(rows) and not 0 <= rows.min() <= rows.max() < count:
        raise MXNetError(f"indices must be from 0 to below {count}.")
    return data.rows(rows % count if call.op.mode == "wrap" else rows.clip(0, count - 1)), call.dense_backward()


def _concat(call: _Call) -> _Result:
    starts = np.cumsum([0, *(each.size for each in call.inputs)])
    keys = np.concatenate([each.keys + start for each, start in zip(call.inputs, starts)])
    values = sparse.joined(call.device, [each.values for each in call.inputs])
    return Sparse(CSR, call.output.shape, keys, values, call.device), call.dense_backward()


def _lazy_update(op: Operator, inputs: Sequence[NDArray], out: Any) -> NDArray:
    """In place if `out` is the weight, as it nearly always is."""
    weight, grad, *states = inputs
    with _tape.modes(records=False):
        weight = weight if out is weight else weight.copy()
    device, rows = weight._device, grad._parts.keys
    if len(rows):
        for state in states:
            state._follow(device)
        tables = [each._table() for each in (weight, *states)]
        parts = [values_at(table, rows, device) for table in tables]
        eager = call_on(device, op, [parts[0], device.take(grad._parts.values), *parts[1:]], False, ())
        device.run(sparse.put_rows, tables, rows, [*eager.take_outputs(), *parts[1:]])
        _tape.memory_of(weight).writes += 1
    return weight


_METHODS: dict[str, Callable[[_Call], _Result]] = {
    "cast": _cast,
    "retain": _retain,
    "lookup": _lookup,
    "entries": _entries,
    "dot": _dot,
    "reduce": _reduce,
    "slice": _slice,
    "take": _take,
    "concat": _concat,
}
