"""Running a graph, such as a traced block's, on the engine's executor, as one step of the tape."""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cachetools import LRUCache

from oarlock_engine.backends.backend import PLANS_KEPT
from oarlock_engine.compiler.plan import Home
from oarlock_engine.compiler.planner import Planner
from oarlock_engine.ir.arrays import Array, Spec, is_float
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.inference import infer_specs
from oarlock_engine.ir.operator import Arrays, starts_gradients
from oarlock_engine.remote.calls import lend, queue_backward
from oarlock_engine.remote.device import OBJECT, QueuedDevice
from oarlock_engine.remote.interpreter import Lane, ResultSlot, takes_slots, values
from oarlock_engine.runtime.eager import Backward, Kept
from oarlock_engine.runtime.executor import GraphExecutor
from oarlock_engine.runtime.program import Arena
from oarlock_engine.runtime.randomness import Draws, drawing
from oarlock_mx import _tape
from oarlock_mx._placing import Traits, calling, device_for
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray

_SHAPES_KEPT = 1024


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


class _GraphCall(NamedTuple):
    """What is the same from step to step."""

    names: tuple[str, ...]
    is_bound: tuple[bool, ...]
    """For each variable, whether it is used in place and not fed."""
    trained: tuple[str, ...]
    is_train: bool


class _GraphRunner:
    """A graph on one device, in the process that has the device."""

    def __init__(self, device: Device, graph: Graph) -> None:
        self._device = device
        self._graph = graph
        self._planners: dict[Any, Planner] = {}
        self._idle: list[_Workspace] = []

    def forward(
        self, call: _GraphCall, arrays: Sequence[Array], lend: Callable[[int, Kept], None]
    ) -> tuple[Backward, list[Array]]:
        """`lend` is given each weight that the backward refers to, by position."""
        device, trained, states = self._device, call.trained, set(self._graph.aux_names)
        given = dict(zip(call.names, arrays))
        bound = {name: given[name] for name in itertools.compress(call.names, call.is_bound)}
        feeds = {name: array for name, array in given.items() if name not in bound}
        lent = []
        for at, name in enumerate(call.names if trained else ()):
            if name in bound and name not in states:
                lent.append((bound[name], Kept(bound[name])))
                lend(at, lent[-1][1])
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(device)
        executor = workspace.executor(self._planner(given), bound, trained)
        with _tape.modes(records=False):
            results = executor.forward(feeds, call.is_train, tuple((name, "write") for name in trained))
        specs = [Spec.of(result) for result in results]

        def backward(grads: Arrays) -> Arrays:
            heads = [device.zeros(*spec) if grad is None else grad for grad, spec in zip(grads, specs)]
            with _as_in_forward(device, lent):
                program = executor.backward(heads)
            fed = program.plan.feed_grads
            return [
                program.array(fed[name]) if name in fed else program.homes[Home("gradient", name)] for name in trained
            ]

        weakref.finalize(backward, self._idle.append, workspace)
        return backward, [device.array(result) for result in results]

    def _planner(self, given: Mapping[str, Array]) -> Planner:
        dtypes = {name: array.dtype for name, array in given.items()}
        if (key := tuple(dtypes.items())) not in self._planners:
            self._planners[key] = Planner(self._graph, self._device, dtypes)
        return self._planners[key]


@takes_slots
def _queued_forward(
    lane: Lane, runner: ResultSlot, call: ResultSlot, slots: list[ResultSlot], draws: Draws | None
) -> list[Any]:
    def lend_slot(at: int, kept: Kept) -> None:
        lend(slots[at], kept, lane.device, least_bytes=0)

    with drawing(draws), lane.device.active():
        backward, outputs = values(runner).forward(values(call), values(slots), lend_slot)
    return [backward, *outputs]


class CompiledGraph:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._traits = Traits(graph)
        self.has_loss = any(starts_gradients(node.op) for node in graph.nodes if node.op)
        self._states = set(graph.aux_names)
        self._runners: dict[Device, Any] = {}
        self._held: LRUCache[tuple[Device, _GraphCall], Any] = LRUCache(PLANS_KEPT)
        self._outputs: LRUCache[Any, list[Spec]] = LRUCache(_SHAPES_KEPT)
        self._lock = threading.Lock()

    def __call__(self, inputs: Mapping[str, NDArray], weights: Mapping[str, NDArray], ctx: Context) -> list[NDArray]:
        given, states, traits, is_train = {**inputs, **weights}, self._states, self._traits, _tape.training.get()
        listed = list(given.values())
        device = device_for(ctx, listed, is_train and traits.meets)
        trained = tuple(
            name
            for (name, array), tracked in zip(given.items(), _tape.tracked(listed))
            if tracked
            and name not in states
            and (is_float(array._stored.dtype) or _has_grad_attached(array, name in weights))
        )
        call = _GraphCall(tuple(given), tuple(name in states or name in weights for name in given), trained, is_train)
        arrays: list[Any] = [
            array._written_on(device) if name in states else _for_reading(array, device, name in weights)
            for name, array in given.items()
        ]
        if device not in self._runners:
            self._runners[device] = device.run(_GraphRunner, device.hold(self._graph), gives=OBJECT)
        runner = self._runners[device]
        with calling(ctx, device, traits.random_nodes, traits.runs_user_code) as draws:
            if isinstance(device, QueuedDevice):
                held, specs = self._queued(device, call, tuple(array.spec for array in arrays))
                work, *results = device.run(_queued_forward, runner, held, arrays, draws, gives=[OBJECT, *specs])
                for array in itertools.compress(arrays, call.is_bound) if trained else ():
                    (array.root or array).is_lent = True
            else:
                with drawing(draws):
                    work, results = runner.forward(call, arrays, lambda at, kept: _tape.lend(listed[at], kept, True))
        for name, array in zip(given, arrays):
            if name in states:
                given[name]._take_back_from(array)
        outputs = [NDArray(result, ctx, is_private=True) for result in results]
        wanted = [Spec.of(given[name]._stored) for name in trained]

        def backward(grads: Arrays) -> Arrays:
            if not self.has_loss and all(grad is None for grad in grads):
                return []
            with calling(ctx, device, 0, traits.runs_user_code) as draws:
                if isinstance(device, QueuedDevice):
                    found = queue_backward(device, work, grads, wanted, draws)
                    device.flush()
                    return found
                with drawing(draws):
                    return work(grads)

        vars(backward)["made_by"] = self._graph, trained
        _tape.record_step([given[name] for name in trained], outputs, backward)
        device.flush()
        return outputs

    def _queued(self, device: QueuedDevice, call: _GraphCall, specs: tuple[Spec, ...]) -> tuple[Any, list[Spec]]:
        """The call as the device holds it, and what it will give."""
        with self._lock:
            if (held := self._held.get((device, call))) is None:
                held = self._held[device, call] = device.hold(call)
            if (outputs := self._outputs.get((call.names, specs))) is None:
                shapes, dtypes = (dict(zip(call.names, column)) for column in zip(*specs)) if specs else ({}, {})
                found = infer_specs(self._graph, shapes, dtypes)
                outputs = [found[self._graph.canonical(entry)] for entry in self._graph.outputs]
                self._outputs[call.names, specs] = outputs
        return held, outputs


def _has_grad_attached(array: NDArray, is_weight: bool) -> bool:
    """Integers that were only computed from something recorded, such as indices, are not worth a gradient."""
    return isinstance(array._source, _tape.Variable) and not is_weight


def _for_reading(array: NDArray, device: Device, is_bound: bool) -> Array:
    if is_bound:
        array._follow(device)
    if array._device is not device:
        return device.array(array._stored)
    return array._data if is_bound and array._is_private else array._stored
