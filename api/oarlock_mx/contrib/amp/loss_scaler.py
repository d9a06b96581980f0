"""A trainer's dynamic loss scale."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32
from oarlock_engine.optim import loss_scaling
from oarlock_mx import _tape
from oarlock_mx.context import Context, cpu
from oarlock_mx.ndarray.ndarray import NDArray, invoke

_FIRST_SCALE = 2.0**16
_SCALE, _GOOD_STEPS = 0, 2


def _state(position: int, kind: type) -> Any:
    def read(self: "LossScaler") -> Any:
        return kind(self._scaler.state()[position][0])

    def write(self: "LossScaler", value: float) -> None:
        state = self._scaler.state()
        self._scaler.load([*state[:position], np.array([value], FLOAT32), *state[position + 1 :]])

    return property(read, write)


class LossScaler:
    """The engine's, kept on the host: a skipped step must not count as an update, so the script has to know."""

    # Sockeye saves and sets these.
    _loss_scale = _next_loss_scale = _state(_SCALE, float)
    _unskipped = _state(_GOOD_STEPS, int)

    def __init__(self) -> None:
        self._scaler = loss_scaling.LossScaler(cpu()._device)
        self._loss_scale = _FIRST_SCALE
        self._scale_seq_len = loss_scaling.STEPS_BEFORE_GROWTH

    @property
    def loss_scale(self) -> float:
        return self._loss_scale

    def has_overflow(self, params: Iterable[Any]) -> bool:
        return self.judge([grad for each in params if each.grad_req != "null" for grad in each.list_grad()])

    def judge(self, gradients: Sequence[NDArray]) -> bool:
        """Whether any is not finite. The scale is then the next step's."""
        groups: dict[tuple[Context, Any], list[NDArray]] = {}
        for gradient in gradients:
            groups.setdefault((gradient.context, gradient.dtype), []).append(gradient)
        with _tape.modes(records=False):
            # Every context gets its work before the first is waited for.
            answers = [invoke("multi_all_finite", group, {"num_arrays": len(group)}) for group in groups.values()]
        overflows = not all(answer.asscalar() for answer in answers)
        self._scaler.steps_before_growth = self._scale_seq_len
        self._scaler.judge(np.array([np.inf if overflows else 0], FLOAT32))
        return overflows
