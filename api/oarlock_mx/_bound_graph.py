"""An executor's graph on one context, over the program's own arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oarlock_engine.compiler.planner import Planner, Request
from oarlock_engine.ir.arrays import Array, Spec
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.inference import infer_specs
from oarlock_engine.ir.operator import Arrays
from oarlock_engine.remote.device import OBJECT, QueuedDevice
from oarlock_engine.runtime.executor import GraphExecutor
from oarlock_engine.runtime.program import Arena
from oarlock_engine.runtime.randomness import Draws, drawing
from oarlock_mx._placing import Traits, calling, device_for, finish
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray

Requests = tuple[tuple[str, str], ...]


class BoundArrays(NamedTuple):
    values: Mapping[str, NDArray]
    gradients: Mapping[str, NDArray]
    requests: Requests


class Summary(NamedTuple):
    kernels: list[str]
    working_bytes: int
    forward_steps: int
    backward_steps: int


class _BoundRunner:
    """In the process that has the device."""

    def __init__(
        self,
        device: Device,
        graph: Graph,
        arrays: dict[str, Array],
        gradients: dict[str, Array],
        requests: Requests,
        arena: Arena,
    ) -> None:
        self.planner = Planner(graph, device, {name: array.dtype for name, array in arrays.items()})
        self.executor = GraphExecutor(self.planner, arrays, gradients, arena, repeatable_backward=True)
        self.arrays, self.gradients, self.requests = arrays, gradients, requests


def _forward(device: Device, runner: _BoundRunner, is_train: bool, outputs: Arrays, draws: Draws | None) -> list[Array]:
    with drawing(draws):
        results = runner.executor.forward({}, is_train, runner.requests)
    for output, result in zip(outputs, results):
        device.copy(output, result)
    return [device.array(result) for result in results[len(outputs) :]]


def _backward(device: Device, runner: _BoundRunner, heads: Arrays, draws: Draws | None) -> None:
    with drawing(draws):
        runner.executor.backward(heads)


def _summary(device: Device, runner: _BoundRunner) -> Summary:
    bound = tuple((name, Spec.of(array)) for name, array in runner.arrays.items())
    aligned = all(map(device.is_aligned, [*runner.arrays.values(), *runner.gradients.values()]))
    plan = runner.planner.plan(Request(bound, (), runner.requests, bool(runner.requests), True, aligned))
    lines = [f"{task.label}: {kernel} kernel, gives {task.outputs[0].spec.shape}" for task, kernel in plan.kernels]
    return Summary(lines, plan.arena_bytes, len(plan.forward), len(plan.backward))


class BoundGraph:
    """An array that lives on another device than the graph is copied in before each run, and back after it."""

    def __init__(self, graph: Graph, context: Context, variables: BoundArrays, shared: Any) -> None:
        self._graph, self._context, self._variables = graph, context, variables
        self._traits = Traits(graph)
        self._inner: list[Spec] | None = None
        self._bind(device_for(context, variables.values.values(), self._traits.meets), shared)

    def forward(self, is_train: bool, outputs: Sequence[NDArray]) -> list[NDArray]:
        """Fill `outputs`, and give any further outputs of the graph."""
        values, traits = self._variables.values, self._traits
        if not isinstance(self._device, QueuedDevice) and (now := device_for(self._context, ())) is not self._device:
            self._bind(now, None)
        device, states = self._device, self._graph.aux_names
        for name, array in self._arrays.items():
            if array is not values[name]._stored:
                device.copy(array, values[name]._stored)
        for name in states:
            values[name]._before_write()
        targets = [output._written_on(device) for output in outputs]
        with calling(self._context, device, traits.random_nodes, traits.runs_user_code) as draws:
            inner = device.run(_forward, self._runner, is_train, targets, draws, gives=self._further(len(outputs)))
        for owner, written in (*zip(outputs, targets), *((values[name], self._arrays[name]) for name in states)):
            owner._take_back_from(written)
        device.flush()
        return [NDArray(array, self._context) for array in inner]

    def backward(self, heads: Sequence[NDArray | None]) -> None:
        device, gradients = self._device, self._variables.gradients
        for name, request in self._variables.requests:
            gradients[name]._before_write()
            if request == "add" and self._gradients[name] is not gradients[name]._stored:
                device.copy(self._gradients[name], gradients[name]._stored)
        if not isinstance(device, QueuedDevice):
            # Its arrays may have joined a queue since the forward.
            finish()
        taken = [None if head is None else device.take(head._stored) for head in heads]
        with calling(self._context, device, 0, self._traits.runs_user_code) as draws:
            device.run(_backward, self._runner, taken, draws)
        for name, written in self._gradients.items():
            gradients[name]._take_back_from(written)
        device.flush()

    def summary(self) -> Summary:
        return self._device.ask(_summary, self._runner)()

    def _bind(self, device: Device, shared: Any) -> None:
        values, gradients, requests = self._variables
        shares = isinstance(shared, BoundGraph) and shared._device is device
        self._device: Device = device
        self._arena: Any = shared._arena if shares else device.run(Arena, gives=OBJECT)
        self._arrays = {name: array._written_on(device) for name, array in values.items()}
        self._gradients = {name: array._written_on(device) for name, array in gradients.items()}
        arguments = device.hold(self._graph), self._arrays, self._gradients, requests, self._arena
        self._runner = device.run(_BoundRunner, *arguments, gives=OBJECT)

    def _further(self, count: int) -> list[Spec]:
        if self._inner is None:
            graph, arrays = self._graph, self._arrays
            shapes, dtypes = ({name: getattr(arrays[name], key) for name in arrays} for key in ("shape", "dtype"))
            specs = infer_specs(graph, shapes, dtypes) if graph.outputs[count:] else {}
            self._inner = [specs[graph.canonical(entry)] for entry in graph.outputs[count:]]
        return self._inner
