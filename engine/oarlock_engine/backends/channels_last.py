"""Tuned kernels for an operator whose `layout` puts the channels last.

An NHWC array is the same memory as an NCHW one with channels-last strides, which those kernels already prefer.
"""

import dataclasses
from typing import Any

from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import Layout, MaybeArray, Spec, layouts_coincide
from oarlock_engine.ir.operator import Arrays
from oarlock_engine.operators.nn.windows import LaidOutOperator


def with_channels_first(site: Site[LaidOutOperator]) -> Site[LaidOutOperator]:
    inputs, outputs = (
        tuple(spec._replace(shape=site.op.inner_shape(spec.shape)) if len(spec.shape) > 2 else spec for spec in specs)
        for specs in (site.inputs, site.outputs)
    )
    layouts = (Layout.CHANNELS_LAST, *[Layout.PLAIN] * (len(inputs) - 1))
    op = dataclasses.replace(site.op, layout=None)
    return dataclasses.replace(site, op=op, inputs=inputs, outputs=outputs, layouts=layouts)


class ChannelsLastKernel(Kernel[LaidOutOperator]):
    """Runs `inner` on views. An array that it wants in the other order, such as a weight, goes through scratch."""

    def __init__(self, site: Site[LaidOutOperator], inner: Kernel[Any]) -> None:
        super().__init__(site)
        self._inner = inner
        self.name, self.uses_host = inner.name, inner.uses_host  # type: ignore[misc]
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        self.reads, self.saved = inner.reads, inner.saved
        specs, layouts = (*inner.site.inputs, *inner.site.outputs), (*inner.input_layouts, *inner.output_layouts)
        self._staged: dict[int, Spec] = {
            at: spec
            for at, (spec, layout) in enumerate(zip(specs, layouts))
            if layout is Layout.PLAIN and not layouts_coincide(spec.shape)
        }
        """By position among the inputs and then the outputs."""
        self.forward_scratch = [*self._staged.values(), *inner.forward_scratch]
        self.backward_scratch = [*self._staged.values(), *self._staged.values(), *inner.backward_scratch]

    def bind_forward(self, operands: Operands) -> Work:
        count, staged = len(operands.inputs), len(self._staged)
        views = self.op.inner([*operands.inputs, *operands.outputs])
        own = self._stand_ins(views, operands.scratch[:staged])
        inner = self._operands(operands, own, operands.scratch[staged:])
        before, after = self._copying(own[:count], views[:count]), self._copying(views[count:], own[count:])
        return in_turn(before, self._inner.bind_forward(inner), after)

    def bind_backward(self, operands: Operands) -> Work:
        count, staged = len(operands.inputs), len(self._staged)
        views = self.op.inner([*operands.inputs, *operands.outputs])
        grad_views = self.op.inner([*operands.input_grads, *operands.output_grads])
        own = self._stand_ins(views, operands.scratch[:staged])
        grads = self._stand_ins(grad_views, operands.scratch[staged : 2 * staged])
        inner = self._operands(operands, own, operands.scratch[2 * staged :])
        inner.input_grads, inner.output_grads = grads[:count], grads[count:]
        before = self._copying([*own, *grads[count:]], [*views, *grad_views[count:]])
        return in_turn(before, self._inner.bind_backward(inner), self._copying(grad_views[:count], grads[:count]))

    def _stand_ins(self, views: Arrays, scratch: Arrays) -> list[MaybeArray]:
        room = dict(zip(self._staged, scratch))
        return [None if view is None else room.get(at, view) for at, view in enumerate(views)]

    def _operands(self, operands: Operands, arrays: Arrays, scratch: Arrays) -> Operands:
        site, count = self._inner.site, len(operands.inputs)
        call = dataclasses.replace(operands.call, inputs=site.inputs, outputs=site.outputs)
        return dataclasses.replace(operands, call=call, inputs=arrays[:count], outputs=arrays[count:], scratch=scratch)

    def _copying(self, targets: Arrays, sources: Arrays) -> Work:
        pairs = [(target, source) for target, source in zip(targets, sources) if target is not source]

        def copy() -> None:
            for target, source in pairs:
                self.site.device.xp.copyto(target, source)

        return copy
