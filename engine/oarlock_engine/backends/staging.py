"""Running a tuned kernel on stand-ins for the arrays that it cannot take as they are."""

import abc
import dataclasses
from collections.abc import Iterable
from typing import Any

from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import Array, MaybeArray, Spec
from oarlock_engine.ir.operator import Arrays


class StagingKernel(Kernel[Any]):
    """Arrays are counted through the inputs and then the outputs. Those that are `staged` go through scratch."""

    def __init__(self, site: Site[Any], inner: Kernel[Any], staged: dict[int, Spec]) -> None:
        super().__init__(site)
        self._inner, self._staged = inner, staged
        self.name, self.uses_host = inner.name, inner.uses_host  # type: ignore[misc]
        self.reads, self.saved, self.only_saves_a_copy = inner.reads, inner.saved, inner.only_saves_a_copy
        self.forward_scratch = [*staged.values(), *inner.forward_scratch]
        self.backward_scratch = [*staged.values(), *staged.values(), *inner.backward_scratch]

    @abc.abstractmethod
    def _copying(self, at: int, target: Array, source: Array) -> Work: ...

    def _views(self, arrays: Arrays) -> Arrays:
        return arrays

    def _stand_in(self, at: int, room: Array) -> Array:
        return room

    def bind_forward(self, operands: Operands) -> Work:
        count, staged = len(operands.inputs), len(self._staged)
        views = self._views([*operands.inputs, *operands.outputs])
        own = self._stand_ins(views, operands.scratch[:staged])
        work = self._inner.bind_forward(self._operands(operands, own, operands.scratch[staged:]))
        written = range(count - len(self.op.aux_names()), len(views))
        return in_turn(*self._copies(own, views, range(count)), work, *self._copies(views, own, written))

    def bind_backward(self, operands: Operands) -> Work:
        count, staged = len(operands.inputs), len(self._staged)
        views = self._views([*operands.inputs, *operands.outputs])
        grad_views = self._views([*operands.input_grads, *operands.output_grads])
        own = self._stand_ins(views, operands.scratch[:staged])
        grads = self._stand_ins(grad_views, operands.scratch[staged : 2 * staged])
        inner = self._operands(operands, own, operands.scratch[2 * staged :])
        inner.input_grads, inner.output_grads = grads[:count], grads[count:]
        before = self._copies(own, views, range(len(own))) + self._copies(grads, grad_views, range(count, len(grads)))
        return in_turn(*before, self._inner.bind_backward(inner), *self._copies(grad_views, grads, range(count)))

    def _stand_ins(self, views: Arrays, scratch: Arrays) -> list[MaybeArray]:
        room = {at: self._stand_in(at, array) for at, array in zip(self._staged, scratch)}
        return [None if view is None else room.get(at, view) for at, view in enumerate(views)]

    def _operands(self, operands: Operands, arrays: Arrays, scratch: Arrays) -> Operands:
        site, count = self._inner.site, len(operands.inputs)
        call = dataclasses.replace(operands.call, inputs=site.inputs, outputs=site.outputs)
        return dataclasses.replace(operands, call=call, inputs=arrays[:count], outputs=arrays[count:], scratch=scratch)

    def _copies(self, targets: Arrays, sources: Arrays, among: Iterable[int]) -> list[Work]:
        return [self._copying(at, targets[at], sources[at]) for at in among if targets[at] is not sources[at]]
