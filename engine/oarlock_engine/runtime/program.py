"""A plan bound to real memory: the flat list of calls that a step runs."""

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from oarlock_engine.backends.backend import Backend
from oarlock_engine.backends.kernel import Site, Work
from oarlock_engine.compiler.memory import describe_need
from oarlock_engine.compiler.plan import Home, Plan, Step, Value
from oarlock_engine.compiler.tasks import NodeTask
from oarlock_engine.ir.arrays import Array, MaybeArray, laid_out
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.operator import Call
from oarlock_engine.runtime import probes
from oarlock_engine.runtime.randomness import current_stream
from oarlock_engine.support.errors import NodeError, NotFiniteError, node_error

BYTE = np.dtype("uint8")
KEY = np.dtype("uint64")
MORE_SHARDS = "More shards need less memory, since a worker runs its shards one after another."


class Action(NamedTuple):
    step: Step
    work: Work


Script = Sequence[Action | int]
"""Actions, and between them the numbers of the buckets of gradients that are then finished."""


class Program:
    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        memory: Array,
        homes: Mapping[Home, Array],
        states: dict[int, dict[Any, Any]],
    ) -> None:
        self.plan = plan
        self._backend = backend
        self.device = device = backend.device
        self.memory: MaybeArray = memory
        self.homes = homes
        self._states = states
        self._arrays: dict[Value, Array] = {}
        self._keys = device.zeros((len(plan.random_tasks),), KEY)
        with device.active():
            self.forward = [Action(step, step.bind(self)) for step in plan.forward]
            self.backward = [Action(step, step.bind(self)) for step in plan.backward]
        self.whole_step: Callable[[Callable[[int], object]], None] | None = None
        self.halves: dict[str, Callable[[], None]] = {}
        """What runs its "forward" and its "backward", where they are replayed apart."""

    def array(self, value: Value | None) -> MaybeArray:
        if value is None:
            return None
        if value not in self._arrays:
            root = value.root
            if root.home is not None:
                memory = self.homes[root.home]
            else:
                start = self.plan.offsets[root]
                memory = self.memory[start : start + root.spec.nbytes].view(root.spec.dtype)
            self._arrays[value] = laid_out(memory, value.spec.shape, value.layout)
        return self._arrays[value]

    def call(self, task: NodeTask, site: Site) -> Call:
        call = Call(self.device, self._backend, site.inputs, site.outputs, site.is_train, site.needs_grad)
        call.deterministic = site.deterministic
        call.state = self._states.setdefault(task.position, {})
        if task.op.is_random:
            call.key = self._keys[self.plan.random_tasks.index(task) :][:1]
        return call

    def load(self, feeds: Mapping[str, Array]) -> None:
        """Put in place what the next forward starts from: its inputs and its random keys."""
        for name, value in self.plan.feeds.items():
            self._backend.load(self.array(value), feeds[name])
        if self.plan.random_tasks:
            stream = current_stream()
            self.device.copy(self._keys, np.array([stream.next_key() for _ in self.plan.random_tasks], KEY))
        for probe in probes.active:
            variables = {home.name: array for home, array in self.homes.items() if home.role == "variable"}
            probe.before_forward(
                self.device, {name: self.array(at) for name, at in self.plan.feeds.items()} | variables
            )

    def script(self, buckets: Sequence[Collection[str]]) -> Script:
        """Forward and backward as one. Buckets are announced in their order, which all workers then share."""
        finished = {value.home: at for at, step in enumerate(self.plan.backward, 1) for value in step.roots}
        script: list[Action | int] = [*self.forward]
        done = 0
        for number, names in enumerate(buckets if self.backward else ()):
            until = max(done, *(finished.get(Home("gradient", name), 0) for name in names))
            script += [*self.backward[done:until], number]
            done = until
        return script + self.backward[done:]

    def run(self, script: Script, on_bucket: Callable[[int], object] = lambda number: None) -> None:
        with self.device.active():
            for item in script:
                if isinstance(item, int):
                    on_bucket(item)
                    continue
                try:
                    if probes.active:
                        probes.run(self._visit(item.step), item.work)
                    else:
                        item.work()
                except NotFiniteError:
                    raise
                except Exception as error:
                    advice = f" {MORE_SHARDS}" if isinstance(error, MemoryError) else ""
                    raise node_error(f"{item.step.label}: {type(error).__name__}: {error}{advice}", error) from error

    def close(self) -> None:
        """Let go of the memory now: a program and its work refer to each other, and the collector is seldom run."""
        self.forward, self.backward, self.whole_step, self.memory = [], [], None, None
        self._arrays.clear()
        self.halves.clear()

    def _visit(self, step: Step) -> probes.Visit:
        node = step.task.label if step.task else "Copies between nodes"
        return probes.Visit(node, step.phase, step.kernel, self.device, lambda: [*map(self.array, step.results)])


class Arena:
    """The memory that plans work in. Executors that share one overwrite each other's activations."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.memory: Array = device.empty((0,), BYTE)
        self.programs: weakref.WeakKeyDictionary[Any, LRUCache[Any, Program]] = weakref.WeakKeyDictionary()
        """Each executor's programs. They hold views of the memory, so they go when it is replaced."""
        self.holder: Program | None = None
        """The program whose forward left its values here."""
        self.recorder: Any = None
        """On a GPU, what captures these programs as CUDA graphs."""

    def release(self) -> None:
        for programs in self.programs.values():
            for program in programs.values():
                program.close()
        self.programs.clear()
        self.holder = self.recorder = None
        self.memory = self._device.empty((0,), BYTE)
        self._device.release_unused()

    def reserve(self, plan: Plan) -> None:
        size = plan.arena_bytes
        if size <= self.memory.size:
            return
        # The old block goes first, so that the two need not fit together.
        self.release()
        try:
            self.memory = self._device.aligned_bytes(size)
        except MemoryError as error:
            raise NodeError(f"Out of memory on {self._device}: {describe_need(plan)} {MORE_SHARDS} ({error})") from None
