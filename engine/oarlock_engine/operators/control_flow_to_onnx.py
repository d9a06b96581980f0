"""Branches and loops, as ONNX's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import INT64
from oarlock_engine.ir.operator import Call
from oarlock_engine.ir.recording import recorder
from oarlock_engine.ir.recording.arithmetic import BOOL
from oarlock_engine.ir.recording.lengths import Length
from oarlock_engine.ir.recording.recorder import Port
from oarlock_engine.ir.recording.values import Value, node, nodes, xp
from oarlock_engine.ir.recording.walking import translates
from oarlock_engine.operators.control_flow import Cond, ControlFlow, Foreach, Loop

Values = list[Value]


def _run(op: ControlFlow, which: int, call: Any, inputs: Values, changed: Mapping[int, Value] = {}) -> Values:
    body, recording = op.bodies[which], recorder.current.get()
    label, given = recording.label, [changed.get(index, inputs[index]) for index in op.wiring[which]]
    results = call.device.outputs_of(body.graph, dict(zip(body.names, given)))
    recording.label = label
    return results


def _truth(value: Value) -> Value:
    return value.reshape(()).astype(BOOL)


def _ports(values: Sequence[Value]) -> list[Port]:
    return [Port(each.name, each.dtype, [None if isinstance(n, Length) else n for n in each.shape]) for each in values]


def _own(values: Sequence[Value]) -> list[Port]:
    """A body's outputs must be made in it."""
    return _ports([node("Identity", [each], each.shape) for each in values])


@translates(Cond)
def _branch(op: Cond, call: Call, inputs: Values) -> Values:
    test, branches = _truth(*_run(op, 0, call, inputs)), {}
    for which, name in enumerate(("then_branch", "else_branch"), 1):
        with recorder.current.get().body() as branches[name]:
            branches[name].outputs.extend(_own(results := _run(op, which, call, inputs)))
    names = nodes("If", [test], len(results), **branches)
    return [Value(name, result.shape, result.dtype) for name, result in zip(names, results)]


@translates(Loop)
def _loop(op: Loop, call: Call, inputs: Values) -> Values:
    recording, has_test = recorder.current.get(), not isinstance(op, Foreach)
    count = op.max_iterations if has_test else inputs[0].shape[0]  # type: ignore[attr-defined]
    starts = [inputs[index] for index in op.carried]
    first_test = _truth(*_run(op, 0, call, inputs)) if has_test else np.True_
    with recording.body() as body:
        row, goes_on = (Value(recording.new_name(), (), dtype) for dtype in (INT64, BOOL))
        states = {index: Value(recording.new_name(), each.shape, each.dtype) for index, each in zip(op.carried, starts)}
        body.inputs.extend(_ports([row, goes_on, *states.values()]))
        rows = {
            index: xp.take(inputs[index], row, 0).reshape(op.lifted(inputs[index].shape[1:])) for index in op.sliced
        }
        results = _run(op, -1, call, inputs, states | rows)
        steps, following = results[: op.num_out_data], results[op.num_out_data :]
        goes_on = _truth(*_run(op, 0, call, inputs, dict(zip(states, following)))) if has_test else goes_on
        body.outputs.extend(_own([goes_on, *following, *steps]))
    names = nodes("Loop", [Value.of(count, INT64), first_test, *starts], len(results), body=body)
    stacked = []
    for name, step in zip(names[len(starts) :], steps):
        found = Value(name, (count, *step.shape), step.dtype)
        if has_test:
            # It may have stopped early, even before its first step.
            flat = node("Reshape", [found, [-1]], [found.size])
            found = xp.concatenate([flat, xp.zeros(found.size, step.dtype)])[: found.size].reshape(found.shape)
        stacked.append(found)
    return [*stacked, *(Value(name, start.shape, start.dtype) for name, start in zip(names, starts))]
