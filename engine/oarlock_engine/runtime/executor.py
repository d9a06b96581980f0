"""Running a graph forwards and backwards over its owner's arrays."""

import contextlib
import functools
import gc
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

from cachetools import LRUCache

from oarlock_engine.backends.backend import PLANS_KEPT
from oarlock_engine.compiler.plan import Home, Plan
from oarlock_engine.compiler.planner import Planner, Request
from oarlock_engine.ir.arrays import Array, Spec
from oarlock_engine.runtime import probes
from oarlock_engine.runtime.graphs import GraphedStep, Verdict
from oarlock_engine.runtime.program import Arena, Program
from oarlock_engine.support.errors import EngineError, NodeError


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A plan is some 50,000 objects that all stay, and looking through them as they come takes a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _shapes(feeds: Mapping[str, Array]) -> tuple[tuple[str, tuple[int, ...]], ...]:
    return tuple((name, tuple(array.shape)) for name, array in feeds.items())


class GraphExecutor:
    """One shard's view of a graph: its variables, gradients and operator states.

    Variables in `arrays` are used in place, and must be contiguous. The others are fed to each forward, in any shape.
    With `repeatable_backward`, a backward leaves the activations intact for another, which takes more memory.
    `buckets` are groups of variables, which `step` reports as their gradients are finished.
    With `replays_halves`, a GPU also replays `forward` and a repeatable `backward` from CUDA graphs.
    """

    def __init__(
        self,
        planner: Planner,
        arrays: Mapping[str, Array],
        gradients: Mapping[str, Array],
        arena: Arena | None = None,
        repeatable_backward: bool = False,
        buckets: Sequence[Collection[str]] = (),
        replays_halves: bool = False,
    ) -> None:
        self._planner = planner
        self._device = planner.device
        self.arena = arena or Arena(planner.device)
        self._repeatable = repeatable_backward
        self._bound = tuple((name, Spec.of(array)) for name, array in arrays.items())
        self._homes = {Home("variable", name): array for name, array in arrays.items()}
        self._homes |= {Home("gradient", name): array for name, array in gradients.items()}
        self._aligned = all(map(self._device.is_aligned, self._homes.values()))
        self._buckets = buckets
        self._replays_halves = replays_halves and planner.backend.captures_graphs
        self._latest: tuple[Hashable, ...] = ()
        self._states: dict[int, dict[Any, Any]] = {}
        self._verdicts: dict[Hashable, Any] = {}

    def prepare(self, feeds: Mapping[str, Array], is_train: bool, grad_req: tuple[tuple[str, str], ...]) -> Program:
        """The program for these feeds' shapes. `grad_req` pairs each variable that gets a gradient with how."""
        fed = _shapes(feeds)
        key = (fed, is_train, grad_req)
        program = self._programs.get(key)
        if program is None:
            with _collector_paused():
                plan = self._plan(Request(self._bound, fed, grad_req, is_train, self._repeatable, self._aligned))
                self.arena.reserve(plan)
                program = Program(plan, self._planner.backend, self.arena.memory, self._homes, self._states)
            if len(self._programs) == PLANS_KEPT:
                self._programs.popitem()[1].close()
            self._programs[key] = program
        return program

    def forward(
        self, feeds: Mapping[str, Array], is_train: bool, grad_req: tuple[tuple[str, str], ...] = ()
    ) -> list[Array]:
        """The outputs, which stay valid until the arena's next forward."""
        program = self.prepare(feeds, is_train, grad_req)
        self.arena.holder = None
        program.load(feeds)
        self._run_half(program, "forward", (is_train, grad_req))
        self._latest = _shapes(feeds), is_train, grad_req
        self.arena.holder = program
        return [program.array(value) for value in program.plan.outputs]

    def backward(self, head_grads: Sequence[Array | None] = ()) -> Program:
        program = self.arena.holder
        if program is None or program is not self._programs.get(self._latest):
            raise EngineError("backward needs the values of a forward, and there are none. Call forward first.")
        for index, value in program.plan.heads.items():
            name = self._planner.graph.output_names[index]
            given = head_grads[index] if index < len(head_grads) else None
            if given is None:
                raise self._needs_gradient(index)
            if tuple(given.shape) != value.spec.shape:
                raise EngineError(f"Output {name!r} has shape {value.spec.shape}, but its gradient has {given.shape}.")
            self._device.copy(program.array(value), given)
        if not self._repeatable:
            self.arena.holder = None
        self._run_half(program, "backward", self._latest[1:])
        return program

    def step(
        self,
        feeds: Mapping[str, Array],
        is_train: bool,
        grad_req: tuple[tuple[str, str], ...] = (),
        on_bucket: Callable[[int], object] = lambda number: None,
    ) -> Program:
        """A forward, and the backward of its losses, as one. That lets a GPU replay it from CUDA graphs."""
        program = self.prepare(feeds, is_train, grad_req)
        if program.whole_step is None:
            if program.plan.heads:
                raise self._needs_gradient(next(iter(program.plan.heads)))
            script = program.script(self._buckets)
            program.whole_step = functools.partial(program.run, script)
            if self._planner.backend.captures_graphs:
                verdict = self._verdicts.setdefault((is_train, grad_req), Verdict())
                program.whole_step = GraphedStep(program, script, self.arena, verdict)
        self.arena.holder = None
        program.load(feeds)
        if probes.active:
            # Nothing can be seen inside a CUDA graph.
            program.run(program.script(self._buckets), on_bucket)
        else:
            program.whole_step(on_bucket)
        return program

    def _run_half(self, program: Program, half: str, mode: Hashable) -> None:
        script = getattr(program, half)
        if not self._replays_halves or probes.active:
            return program.run(script)
        if half not in program.halves:
            verdict = self._verdicts.setdefault((half, mode), Verdict())
            program.halves[half] = GraphedStep(program, script, self.arena, verdict)
        return program.halves[half]()

    def _plan(self, request: Request) -> Plan:
        """A first meeting with a layer tries its kernels, for which the arena may have to make room."""
        with contextlib.suppress(MemoryError):
            return self._planner.plan(request)
        self.arena.release()
        try:
            return self._planner.plan(request)
        except MemoryError as error:
            raise NodeError(f"Out of memory on {self._device} before the first step. ({error})") from None

    @property
    def _programs(self) -> LRUCache[Hashable, Program]:
        if self not in self.arena.programs:
            self.arena.programs[self] = LRUCache(PLANS_KEPT)
        return self.arena.programs[self]

    def _needs_gradient(self, output: int) -> EngineError:
        return EngineError(
            f"Output {self._planner.graph.output_names[output]!r} is not a loss, so backward needs its gradient. "
            "Pass out_grads, or wrap the output in MakeLoss or BlockGrad."
        )
