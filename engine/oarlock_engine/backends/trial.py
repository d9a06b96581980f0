"""Running a kernel on made-up inputs, to compare it with the portable one."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.backends.backend import Backend
from oarlock_engine.backends.comparing import relative_error
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.backends.portable import PortableKernel
from oarlock_engine.ir.arrays import BFLOAT16, FLOAT16, FLOAT32, Array, DType, Layout, Spec, is_float, laid_out
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.meeting import meeting_at
from oarlock_engine.ir.operator import Call

TOLERANCES: Mapping[DType, float] = {FLOAT32: 3e-3, FLOAT16: 5e-3, BFLOAT16: 2e-2}
"""For an array's error as a whole, relative to its norm. That of float32 leaves room for TF32."""
_PERIOD = 1_000_003
"""Inputs repeat after this many elements. It is prime, so no axis sees a pattern."""


def poisoned(device: Device, spec: Spec, layout: Layout = Layout.PLAIN) -> Array:
    """Every bit is set, which in any float is a NaN, so what a kernel leaves unwritten shows."""
    memory = device.empty((spec.nbytes,), np.dtype("uint8"))
    memory.fill(255)
    return laid_out(memory.view(spec.dtype), spec.shape, layout)


class Trial:
    def __init__(self, site: Site[Any]) -> None:
        self._site = site
        self._device = site.device
        self._rng = np.random.default_rng(0)
        op = site.op
        self._first_aux = len(site.inputs) - len(op.aux_names())
        ranges = op.index_ranges([spec.shape for spec in site.inputs])
        with self._device.active():
            self._inputs = [
                self._made_up(spec, ranges[index].size if index in ranges else None, index >= self._first_aux)
                for index, spec in enumerate(site.inputs)
            ]
            for index, values in op.trial_inputs([spec.shape for spec in site.inputs], self._rng).items():
                self._inputs[index] = self._device.array(values.astype(FLOAT32), site.inputs[index].dtype)
            self._has_backward = any(site.needs_grad) and not op.passes_gradient
            self._grads = [self._made_up(spec) for spec in site.outputs[: op.visible_outputs() * self._has_backward]]
        self._tolerance = max(TOLERANCES.get(spec.dtype, 0) for spec in site.inputs + site.outputs)

    def complaint(self, kernel: Kernel[Any]) -> str | None:
        """What is wrong with the kernel's results, if anything."""
        with self._device.active():
            reference = kernel.reference(self._call())
        expected = self._results_of(reference) if reference else self._expected
        for name, actual in self._results_of(kernel).items():
            error = relative_error(self._device, actual, expected[name])
            if not error <= self._tolerance:
                return f"its {name} differs from the portable kernel's by {error:.2g} of its size"
        return None

    @functools.cached_property
    def _expected(self) -> dict[str, Array]:
        return self._results_of(PortableKernel(self._site))

    def _call(self) -> Call:
        site, key = self._site, self._device.array(np.array([7], np.uint64))
        return Call(site.device, Backend(site.device), site.inputs, site.outputs, site.is_train, site.needs_grad, key)

    def _results_of(self, kernel: Kernel[Any]) -> dict[str, Array]:
        work, results = self._prepare(kernel)
        with self._device.active(), meeting_at(None):
            work()
        return results

    def _made_up(self, spec: Spec, classes: int | None = None, positive: bool = False) -> Array:
        count = min(spec.size, _PERIOD)
        if classes is not None or not is_float(spec.dtype):
            values = self._rng.integers(0, min(classes or 2, 100 if spec.dtype.itemsize < 4 else 2**24), count)
        else:
            values = self._rng.uniform(0.25, 1.25, count) * (1 if positive else self._rng.choice([-1, 1], count))
        period = self._device.array(values.astype(FLOAT32), spec.dtype)
        return self._device.xp.tile(period, -(-spec.size // count))[: spec.size].reshape(spec.shape)

    def _prepare(self, kernel: Kernel[Any]) -> tuple[Work, dict[str, Array]]:
        """Its forward and backward, over fresh arrays, and the arrays that they write."""
        site, device, op = self._site, self._device, self._site.op

        def fresh(specs: Sequence[Spec], layouts: Sequence[Layout] | None = None) -> list[Array]:
            return [poisoned(device, *pair) for pair in zip(specs, layouts or [Layout.PLAIN] * len(specs))]

        def copies(arrays: Sequence[Array], layouts: Sequence[Layout]) -> list[Array]:
            made = fresh([Spec.of(array) for array in arrays], layouts)
            for target, array in zip(made, arrays):
                device.copy(target, array)
            return made

        with device.active():
            call = self._call()
            inputs, outputs = copies(self._inputs, kernel.input_layouts), fresh(site.outputs, kernel.output_layouts)
            saved, names = fresh(kernel.saved), op.input_names()
            kept = [Operands(call, inputs, outputs, saved, fresh(kernel.forward_scratch))]
            works = [kernel.bind_forward(kept[0])]
            results = dict(zip(op.output_names(), outputs)) | dict(
                zip(names[self._first_aux :], inputs[self._first_aux :])
            )
            if self._has_backward:
                reads = kernel.reads
                grads = copies(self._grads, kernel.output_layouts) if reads.gradients else []
                wanted = zip(site.inputs, kernel.input_layouts, site.needs_grad)
                targets = [poisoned(device, spec, layout) if needed else None for spec, layout, needed in wanted]
                operands = Operands(
                    call,
                    [array if index in reads.inputs else None for index, array in enumerate(inputs)],
                    [array if index in reads.outputs else None for index, array in enumerate(outputs)],
                    saved,
                    fresh(kernel.backward_scratch),
                    [*grads, *[None] * (len(outputs) - len(grads))],
                    targets,
                    [False] * len(inputs),
                )
                kept.append(operands)
                works.append(kernel.bind_backward(operands))
                results |= {f"gradient of {name}": array for name, array in zip(names, targets) if array is not None}
        # Library calls hold only addresses, so the work itself keeps every array alive.
        return functools.partial(_holding, in_turn(*works), kept), results


def _holding(work: Work, arrays: object) -> None:
    work()
