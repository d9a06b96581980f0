"""Running a step as a few CUDA graphs, which spares the host a launch for every kernel."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock_engine.backends.comparing import relative_error
from oarlock_engine.compiler.plan import Step
from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.devices import Device
from oarlock_engine.runtime.program import Action, Arena, Program, Script

PLAIN_RUNS = 2
"""Before a program is captured. Its kernels are then compiled, and a shape that never returns costs no capture."""
_TOLERANCE = 2e-2
"""Some of cuDNN's kernels add in any order, so two runs need not agree to the bit."""


class Recorder:
    """Portable kernels allocate as they go, and a graph keeps no hold on what they got. So they capture from a pool
    that nothing else uses and that outlives the graphs. Its blocks belong to a stream, so that is kept too.
    """

    def __init__(self, device: Device) -> None:
        self._cuda = device.xp.cuda
        self._pool = self._cuda.MemoryPool()
        self._stream = self._cuda.Stream(non_blocking=True)

    def capture(self, actions: Sequence[Action]) -> Iterator[Action]:
        """The same work as graphs. An action that cannot be captured stays as it is, between two of them."""
        while actions:
            graph, count = self._attempt(actions)
            if graph is None and count:
                graph, _ = self._attempt(actions[:count])
            if graph is not None:
                yield Action(
                    Step(f"A CUDA graph of {count} steps, from: {actions[0].step.label}", (), _unbound), graph.launch
                )
            else:
                yield from actions[:count]
            yield from actions[count : count + 1]
            actions = actions[count + 1 :]

    def _attempt(self, actions: Sequence[Action]) -> tuple[Any, int]:
        """A graph of them all; or None, and how many were captured before one refused."""
        with self._stream, self._cuda.using_allocator(self._pool.malloc):
            self._stream.begin_capture()
            for count, action in enumerate(actions):
                try:
                    action.work()
                except BaseException as error:
                    with contextlib.suppress(Exception):
                        self._stream.end_capture()
                    if isinstance(error, MemoryError) or not isinstance(error, Exception):
                        raise
                    return None, count
            return self._stream.end_capture(), len(actions)


def _unbound(binding: object) -> Callable[[], object]:
    raise NotImplementedError("A graph is made from steps that are already bound.")


class _Snapshot:
    """Kept on the host, since a job that just fits its card has no room for copies of its gradients."""

    def __init__(self, device: Device, arrays: Iterable[Array]) -> None:
        self._device = device
        self._pairs = [(array, device.to_host(array)) for array in arrays]

    def restore(self) -> None:
        for array, values in self._pairs:
            self._device.copy(array, values)

    def largest_error(self, shares_scale: bool = False) -> float:
        """With `shares_scale`, an array of mere noise, as a bias before BatchNorm gets, is judged beside the rest."""
        scale = 0.0
        if shares_scale and self._pairs:
            squares = sum(np.square(values, dtype=np.float64).sum() for _, values in self._pairs)
            scale = float(np.nan_to_num(squares, posinf=0) / sum(values.size for _, values in self._pairs)) ** 0.5
        return float(np.max([0, *(relative_error(self._device, *pair, scale) for pair in self._pairs)]))


@dataclasses.dataclass
class Verdict:
    """Whether a step's graphs gave what its plain run did. The step's other input shapes take that on trust."""

    agreed: bool | None = None


class GraphedStep:
    """A program's step, or half of it. It runs plainly at first, and as graphs once those give the same results."""

    def __init__(self, program: Program, script: Script, arena: Arena, verdict: Verdict) -> None:
        """A backward alone must be repeatable."""
        self._program = program
        self._script = script
        self._arena = arena
        self._verdict = verdict
        self._runs = 0
        self.graphs = 0

    def __call__(self, on_bucket: Callable[[int], object] = lambda number: None) -> None:
        self._runs += 1
        if self._runs == PLAIN_RUNS + 1 and self._verdict.agreed is None:
            # No bucket leaves early in this step, since the check writes the gradients again.
            with self._program.device.active():
                self._run_and_check()
            self._program.device.release_unused()
            return
        self._program.run(self._script, on_bucket)
        if self._runs == PLAIN_RUNS + 1 and self._verdict.agreed:
            with self._program.device.active(), self._giving_way():
                self._adopt(self._captured())

    def _run_and_check(self) -> None:
        program, plan, device = self._program, self._program.plan, self._program.device
        has_forward = self._script is not program.backward
        written = {value.home for item in self._script if isinstance(item, Action) for value in item.step.roots}
        gradients = [array for home, array in program.homes.items() if home.role == "gradient" and home in written]
        states = [
            array for home, array in program.homes.items() if home.role != "gradient" and home.name in plan.states
        ]
        given = plan.feeds if has_forward else plan.heads
        made = [*plan.outputs, *(() if self._script is program.forward else plan.feed_grads.values())]
        before = _Snapshot(device, [*gradients, *states, *map(program.array, given.values())])
        # Users' code must not run twice, so the check is given what it wrote the first time.
        stand_ins: dict[int, Action] = {}

        def standing_in(script: Script) -> Script:
            return [stand_ins.get(id(item), item) if isinstance(item, Action) else item for item in script]

        for item in self._script:
            program.run([item])
            if isinstance(item, Action) and item.step.eager:
                stand_ins[id(item)] = Action(item.step, _Snapshot(device, map(program.array, item.step.values)).restore)
        found = _Snapshot(device, gradients)
        results = _Snapshot(device, [*states, *map(program.array, made)])
        self._verdict.agreed = False
        try:
            with self._giving_way():
                graphed = self._captured()
                if has_forward:
                    program.memory.fill(255)
                before.restore()
                program.run(standing_in(graphed))
                for error in (found.largest_error(shares_scale=True), results.largest_error()):
                    if not error <= _TOLERANCE:
                        raise RuntimeError(f"their results differ from a plain run's by {error:.2g} of their size")
                self._adopt(graphed)
        finally:
            if self._script is program.forward:
                # The graphs were refused, and a backward needs more than the outputs.
                before.restore()
                program.run(standing_in(self._script))
            found.restore()
            results.restore()

    def _adopt(self, graphed: Script) -> None:
        plain = {id(item) for item in self._script}
        self.graphs = sum(isinstance(item, Action) and id(item) not in plain for item in graphed)
        self._script, self._verdict.agreed = graphed, True

    @contextlib.contextmanager
    def _giving_way(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._verdict.agreed = False
            if isinstance(error, MemoryError):
                # The pool has given its blocks back to make room, so the graphs that use them must go.
                self._arena.programs.clear()
            warnings.warn(f"CUDA graphs are not used: {error}", stacklevel=2)

    def _captured(self) -> Script:
        self._recorder = self._arena.recorder = self._arena.recorder or Recorder(self._program.device)
        script: list[Action | int] = []
        for capturable, group in itertools.groupby(self._script, _is_capturable):
            items: list[Any] = list(group)
            script += self._recorder.capture(items) if capturable else items
        return script


def _is_capturable(item: Action | int) -> bool:
    return isinstance(item, Action) and not item.step.eager
