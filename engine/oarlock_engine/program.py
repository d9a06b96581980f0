"""A plan bound to real memory: the flat list of calls that a step runs."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.arrays import Array, laid_out
from oarlock_engine.devices import Device
from oarlock_engine.errors import NodeError
from oarlock_engine.kernels.base import Site, Work
from oarlock_engine.operators.base import Call
from oarlock_engine.planning.memory import ALIGNMENT
from oarlock_engine.planning.plan import Home, Plan, Step, Value
from oarlock_engine.planning.tasks import Task
from oarlock_engine.randomness import current_stream

BYTE = np.dtype("uint8")
KEY = np.dtype("uint64")


class Program:
    def __init__(
        self, plan: Plan, device: Device, memory: Array, homes: Mapping[Home, Array], states: dict[int, dict[Any, Any]]
    ) -> None:
        self.plan = plan
        self._device = device
        self._memory = memory
        self._homes = homes
        self._states = states
        self._arrays: dict[Value, Array] = {}
        self._keys = device.zeros((len(plan.random_tasks),), KEY)
        with device.active():
            self._forward = [step.bind(self) for step in plan.forward]
            self._backward = [step.bind(self) for step in plan.backward]

    def array(self, value: Value | None) -> Array:
        if value is None:
            return None
        if value not in self._arrays:
            root = value.root
            if root.home is not None:
                memory = self._homes[root.home]
            else:
                start = self.plan.offsets[root]
                memory = self._memory[start : start + root.spec.nbytes].view(root.spec.dtype)
            self._arrays[value] = laid_out(memory, value.spec.shape, value.layout)
        return self._arrays[value]

    def call(self, task: Task, site: Site) -> Call:
        call = Call(self._device, site.inputs, site.outputs, site.is_train, site.needs_grad)
        call.state = self._states.setdefault(task.position, {})
        if task.op.is_random:
            call.key = self._keys[self.plan.random_tasks.index(task) :][:1]
        return call

    def run_forward(self) -> None:
        if self.plan.random_tasks:
            stream = current_stream()
            self._device.copy(self._keys, np.array([stream.next_key() for _ in self.plan.random_tasks], KEY))
        self._run(self.plan.forward, self._forward)

    def run_backward(self) -> None:
        self._run(self.plan.backward, self._backward)

    def _run(self, steps: Sequence[Step], works: Sequence[Work]) -> None:
        with self._device.active():
            for step, work in zip(steps, works):
                try:
                    work()
                except Exception as error:
                    raise NodeError(f"{step.label}: {type(error).__name__}: {error}") from error


class Arena:
    """The memory that plans work in. Executors that share one overwrite each other's activations."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.memory: Array = device.empty((0,), BYTE)
        self.programs: weakref.WeakKeyDictionary[Any, dict[Any, Program]] = weakref.WeakKeyDictionary()
        """Each executor's programs. They hold views of the memory, so they go when it is replaced."""
        self.holder: Program | None = None
        """The program whose forward left its values here."""

    def reserve(self, size: int) -> None:
        if size <= self.memory.size:
            return
        self.programs.clear()
        self.holder = None
        # The old block goes first, so that the two need not fit together.
        self.memory = self._device.empty((0,), BYTE)
        block = self._device.empty((size + ALIGNMENT,), BYTE)
        # NumPy aligns to 16 bytes only, and vector loads that straddle cache lines are slow.
        skip = -block.ctypes.data % ALIGNMENT if isinstance(block, np.ndarray) else 0
        self.memory = block[skip : skip + size]
