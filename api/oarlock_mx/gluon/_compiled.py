"""Running a traced block's graph on the engine's executor, as one step of the tape."""

import weakref
from collections.abc import Mapping
from typing import Any

from oarlock_engine.compiler.planner import Planner
from oarlock_engine.ir.arrays import Array, Spec, is_float
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.operator import Arrays, starts_gradients
from oarlock_engine.runtime.executor import Executor
from oarlock_engine.runtime.program import Arena
from oarlock_engine.support.recent import PLANS_KEPT
from oarlock_mx import _tape
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray


class _Workspace:
    """The memory of one call, from its forward until the tape lets go of its backward."""

    def __init__(self, device: Device) -> None:
        self._arena = Arena(device)
        self._executors: dict[Any, Executor] = {}

    def executor(self, planner: Planner, bound: Mapping[str, Array]) -> Executor:
        # An executor holds its arrays, so their ids are not reused while it is here.
        key = (planner, *zip(bound, map(id, bound.values())))
        found = self._executors.pop(key, None) or Executor(planner, bound, {}, self._arena, repeatable_backward=True)
        self._executors[key] = found
        if len(self._executors) > PLANS_KEPT:
            del self._executors[next(iter(self._executors))]
        return found


class CompiledGraph:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._has_loss = any(starts_gradients(node.op) for node in graph.nodes if node.op)
        self._planners: dict[Any, Planner] = {}
        self._idle: dict[Device, list[_Workspace]] = {}

    def __call__(self, inputs: Mapping[str, NDArray], weights: Mapping[str, NDArray], ctx: Context) -> list[NDArray]:
        device, given = ctx._device, {**inputs, **weights}
        states = set(self._graph.aux_names)
        trained = [
            name
            for name, tracked in zip(given, _tape.tracked(list(given.values())))
            if tracked and name not in states and is_float(given[name]._data.dtype)
        ]
        # What is fed is copied, so a backward reads the weights of its forward even if they were updated since.
        bound = {name: given[name]._data for name in given if name in states or (name in weights and not trained)}
        feeds = {name: array._data for name, array in given.items() if name not in bound}

        idle = self._idle.setdefault(device, [])
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = _Workspace(device)
        executor = workspace.executor(self._planner(device, given), bound)
        with _tape.modes(records=False):
            results = executor.forward(feeds, _tape.training.get(), tuple((name, "write") for name in trained))
        outputs = [NDArray(device.array(result), ctx) for result in results]
        specs = [Spec.of(result) for result in results]

        def backward(grads: Arrays) -> Arrays:
            if not self._has_loss and all(grad is None for grad in grads):
                return []
            heads = [device.zeros(*spec) if grad is None else grad for grad, spec in zip(grads, specs)]
            program = executor.backward(heads)
            return [program.array(program.plan.feed_grads[name]) for name in trained]

        _tape.record_step([given[name] for name in trained], outputs, backward)
        weakref.finalize(backward, idle.append, workspace)
        return outputs

    def _planner(self, device: Device, given: Mapping[str, NDArray]) -> Planner:
        dtypes = {name: array._data.dtype for name, array in given.items()}
        key = (device, *dtypes.items())
        if key not in self._planners:
            self._planners[key] = Planner(self._graph, device, dtypes)
        return self._planners[key]
