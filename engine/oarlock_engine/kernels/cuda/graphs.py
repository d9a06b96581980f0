"""Running a step as a few CUDA graphs, which spares the host a launch for every kernel."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import cupy

from oarlock_engine.arrays import Array
from oarlock_engine.kernels.trial import relative_error
from oarlock_engine.planning.plan import Step
from oarlock_engine.program import Action, Arena, Program, Script

PLAIN_RUNS = 2
"""Before a program is captured. Its kernels are then compiled, and a shape that never returns costs no capture."""
_TOLERANCE = 2e-2
"""Some of cuDNN's kernels add in any order, so two runs need not agree to the bit."""


class Recorder:
    """Portable kernels allocate as they go, and a graph keeps no hold on what they got. So they capture from a pool
    that nothing else uses and that outlives the graphs. Its blocks belong to a stream, so that is kept too.
    """

    def __init__(self) -> None:
        self._pool = cupy.cuda.MemoryPool()
        self._stream = cupy.cuda.Stream(non_blocking=True)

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
        with self._stream, cupy.cuda.using_allocator(self._pool.malloc):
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
    def __init__(self, arrays: Iterable[Array]) -> None:
        self.pairs = [(array, array.copy()) for array in arrays]

    def restore(self) -> None:
        for array, values in self.pairs:
            cupy.copyto(array, values)


class GraphedStep:
    """A program's whole step. It runs plainly at first, and as graphs once those have given the same results."""

    def __init__(self, program: Program, script: Script, arena: Arena) -> None:
        self._program = program
        self._script = script
        self._arena = arena
        self._runs = 0
        self.graphs = 0

    def __call__(self, on_bucket: Callable[[int], object]) -> None:
        self._runs += 1
        if self._runs == PLAIN_RUNS + 1:
            # No bucket leaves early in this step, since the check writes the gradients again.
            with self._program.device.active():
                self._run_and_capture()
        else:
            self._program.run(self._script, on_bucket)

    def _run_and_capture(self) -> None:
        program, plan = self._program, self._program.plan
        written = {value.home for step in plan.backward for value in step.roots}
        changed = [
            array
            for home, array in program.homes.items()
            if (home in written if home.role == "gradient" else home.name in plan.states)
        ]
        before = _Snapshot([*changed, *map(program.array, plan.feeds.values())])
        # Users' code must not run twice, so the check is given what it wrote the first time.
        stand_ins: dict[int, Action] = {}
        for item in self._script:
            program.run([item])
            if isinstance(item, Action) and item.step.eager:
                stand_ins[id(item)] = Action(item.step, _Snapshot(map(program.array, item.step.values)).restore)
        after = _Snapshot([*changed, *map(program.array, plan.outputs)])
        try:
            graphed = self._captured()
            program.memory.fill(255)
            before.restore()
            program.run([stand_ins.get(id(item), item) for item in graphed])
            for actual, expected in after.pairs:
                if not (error := relative_error(program.device, actual, expected)) <= _TOLERANCE:
                    raise RuntimeError(f"their results differ from a plain run's by {error:.2g} of their size")
        except Exception as error:
            if isinstance(error, MemoryError):
                # The pool has given its blocks back to make room, so the graphs that use them must go.
                self._arena.programs.clear()
            warnings.warn(f"CUDA graphs are not used: {error}", stacklevel=2)
        else:
            plain = {id(item) for item in self._script}
            self.graphs = sum(isinstance(item, Action) and id(item) not in plain for item in graphed)
            self._script = graphed
        finally:
            after.restore()

    def _captured(self) -> Script:
        self._recorder = self._arena.recorder = self._arena.recorder or Recorder()
        script: list[Action | int] = []
        for capturable, group in itertools.groupby(self._script, _is_capturable):
            items: list[Any] = list(group)
            script += self._recorder.capture(items) if capturable else items
        return script


def _is_capturable(item: Action | int) -> bool:
    return isinstance(item, Action) and not item.step.eager
