"""Running a traced block's graph on the engine's executor, as one step of the tape."""

import contextlib
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cachetools import LRUCache

from oarlock_engine.backends.backend import PLANS_KEPT
from oarlock_engine.compiler.plan import Home
from oarlock_engine.compiler.planner import Planner
from oarlock_engine.ir.arrays import Array, Spec, is_float
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.operator import Arrays, starts_gradients
from oarlock_engine.runtime.eager import Kept
from oarlock_engine.runtime.executor import GraphExecutor
from oarlock_engine.runtime.program import Arena
from oarlock_mx import _tape
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray


class _Workspace:
    """The memory of one call, from its forward until the tape lets go of its backward."""

    def __init__(self, device: Device) -> None:
        self._arena = Arena(device)
        self._executors: LRUCache[tuple[object, ...], GraphExecutor] = LRUCache(PLANS_KEPT)
        self._gradients: dict[tuple[str, Spec], Array] = {}

    def executor(self, planner: Planner, bound: Mapping[str, Array], trained: Sequence[str]) -> GraphExecutor:
        # An executor holds its arrays, so their ids are not reused while it is here.
        key = (planner, *zip(bound, map(id, bound.values())), *trained)
        if (found := self._executors.get(key)) is None:
            gradients = {name: self._gradient(planner.device, name, bound[name]) for name in trained if name in bound}
            found = GraphExecutor(planner, bound, gradients, self._arena, repeatable_backward=True, replays_halves=True)
            self._executors[key] = found
        return found

    def _gradient(self, device: Device, name: str, weight: Array) -> Array:
        if (key := (name, Spec.of(weight))) not in self._gradients:
            self._gradients[key] = device.empty(*key[1])
        return self._gradients[key]


@contextlib.contextmanager
def _as_in_forward(device: Device, weights: Sequence[tuple[Array, Kept]]) -> Iterator[None]:
    """A backward reads the weights of its forward, even if they have been updated since."""
    changed = [(array, kept.array, device.array(array)) for array, kept in weights if kept.array is not array]
    try:
        for array, then, _ in changed:
            device.copy(array, then)
        yield
    finally:
        for array, _, now in changed:
            device.copy(array, now)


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
            if tracked and name not in states and is_float(given[name]._stored.dtype)
        ]
        bound = {
            name: array._data if name in states or array._is_private else array._stored
            for name, array in given.items()
            if name in states or name in weights
        }
        feeds = {name: array._stored for name, array in given.items() if name not in bound}
        lent = {name: (array, Kept(array)) for name, array in bound.items() if trained and name not in states}
        for name, (_, kept) in lent.items():
            _tape.lend(given[name], kept, is_weight=True)

        idle = self._idle.setdefault(device, [])
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = _Workspace(device)
        executor = workspace.executor(self._planner(device, given), bound, trained)
        with _tape.modes(records=False):
            results = executor.forward(feeds, _tape.training.get(), tuple((name, "write") for name in trained))
        outputs = [NDArray(device.array(result), ctx, is_private=True) for result in results]
        specs = [Spec.of(result) for result in results]

        def backward(grads: Arrays) -> Arrays:
            if not self._has_loss and all(grad is None for grad in grads):
                return []
            heads = [device.zeros(*spec) if grad is None else grad for grad, spec in zip(grads, specs)]
            with _as_in_forward(device, list(lent.values())):
                program = executor.backward(heads)
            fed = program.plan.feed_grads
            return [
                program.array(fed[name]) if name in fed else program.homes[Home("gradient", name)] for name in trained
            ]

        _tape.record_step([given[name] for name in trained], outputs, backward)
        weakref.finalize(backward, idle.append, workspace)
        return outputs

    def _planner(self, device: Device, given: Mapping[str, NDArray]) -> Planner:
        dtypes = {name: array._stored.dtype for name, array in given.items()}
        key = (device, *dtypes.items())
        if key not in self._planners:
            self._planners[key] = Planner(self._graph, device, dtypes)
        return self._planners[key]
