"""The kernel that every operator has: its own `forward` and `backward`, on NumPy or CuPy."""

import dataclasses

from oarlock_engine.backends.copying import copy_into
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.ir.arrays import Layout
from oarlock_engine.ir.devices import HOST
from oarlock_engine.ir.evaluation import run_backward, run_forward
from oarlock_engine.ir.operator import Arrays, Operator


class PortableKernel(Kernel[Operator]):
    name = "portable"
    accumulates = True

    def __init__(self, site: Site[Operator]) -> None:
        super().__init__(site)
        if site.op.runs_user_code:
            self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        elif (site.op.same_shape or site.op.keeps_layout) and Layout.CHANNELS_LAST in site.layouts:
            rank = len(site.inputs[site.layouts.index(Layout.CHANNELS_LAST)].shape)
            self.output_layouts = [
                Layout.CHANNELS_LAST if len(spec.shape) == rank else Layout.PLAIN for spec in site.outputs
            ]

    def bind_forward(self, operands: Operands) -> Work:
        op, call, xp = self.op, operands.call, operands.call.xp

        def forward() -> None:
            for target, result in zip(operands.outputs, run_forward(op, call, operands.inputs)):
                copy_into(xp, target, result)

        return forward

    def bind_backward(self, operands: Operands) -> Work:
        xp = operands.call.xp

        def backward() -> None:
            for target, result, accumulate in zip(operands.input_grads, self._gradients(operands), operands.accumulate):
                if target is None:
                    continue
                if result is None:
                    if not accumulate:
                        target.fill(0)
                elif accumulate:
                    xp.add(target, result, out=target, casting="unsafe")
                else:
                    copy_into(xp, target, result)

        return backward

    def _gradients(self, operands: Operands) -> Arrays:
        return run_backward(self.op, operands.call, operands.output_grads, operands.inputs, operands.outputs)


class HostKernel(PortableKernel):
    """A GPU adds scattered values in any order. For a deterministic job, the host does such a backward instead."""

    name = "host"
    uses_host = True

    def _gradients(self, operands: Operands) -> Arrays:
        device, groups = operands.call.device, (operands.output_grads, operands.inputs, operands.outputs)
        grads, inputs, outputs = (
            [None if array is None else device.to_host(array) for array in group] for group in groups
        )
        with HOST.active():
            results = run_backward(self.op, dataclasses.replace(operands.call, device=HOST), grads, inputs, outputs)
        return [None if result is None else device.array(result) for result in results]
