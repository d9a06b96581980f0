"""Batch normalisation of a batch that is cut into parts."""

from typing import ClassVar

import numpy as np

from oarlock_engine.ir.arrays import FLOAT64, Array
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.meeting import current_meeting
from oarlock_engine.ir.operator import Arrays, Call
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.nn.batch_norm import BatchNormOp
from oarlock_engine.support.errors import EngineError


@register("_contrib_SyncBatchNorm")
class SyncBatchNormOp(BatchNormOp):
    """BatchNorm by the statistics of the whole batch, whose `ndev` parts know each other by `key`.

    In a model job or a Module, the parts are all the shards, whatever `ndev` says. The output "var" is the variance.
    """

    ndev: int = 1
    key: str

    axis: ClassVar[int] = 1  # type: ignore[misc]

    @property
    def meets(self) -> bool:
        return self.ndev > 1 and not self.use_global_stats

    def whole_moments(self, device: Device, count: int, mean: Array, variance: Array) -> tuple[Array, Array]:
        if (met := self._meet("forward", device, count, mean, variance)) is None:
            return mean, variance
        shares, means, variances = met
        mean = (shares * means).sum(axis=0)
        # Each part's spread is about its own mean. Sums of squares would lose the variance beside a large mean.
        variance = (shares * (variances + (means - mean) ** 2)).sum(axis=0)
        return device.take(mean), device.take(variance)

    def whole_corrections(self, device: Device, count: int, slope: Array, offset: Array) -> tuple[Array, Array]:
        if (met := self._meet("backward", device, count, slope, offset)) is None:
            return slope, offset
        shares, slopes, offsets = met
        return device.take((shares * slopes).sum(axis=0)), device.take((shares * offsets).sum(axis=0))

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        output, mean, inverse = super().forward(call, inputs)
        if self.output_mean_var:
            return [output, mean, call.xp.maximum(inverse.astype(FLOAT64) ** -2 - self.eps, 0)]
        return [output, mean, inverse]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        if self.output_mean_var:
            outputs = [*outputs[:2], (outputs[2] + self.eps) ** -0.5]
        return super().backward(call, grads, inputs, outputs)

    def _meet(self, phase: str, device: Device, count: int, first: Array, second: Array) -> np.ndarray | None:
        """Each part's share of the batch, and its two vectors: (3, parts, channels). None if this is the only part."""
        if not self.meets or (meet := current_meeting.get()) is None:
            return None
        own = np.full((3, first.size), count, FLOAT64)
        own[1:] = device.to_host(device.xp.stack([first, second]))
        parts = meet(f"the {phase} of SyncBatchNorm {self.key!r}", self.ndev, own)
        if odd := [part.shape[1] for part in parts if part.shape != own.shape]:
            raise EngineError(f"it has {first.size} channels, but a layer with the same key {self.key!r} has {odd[0]}.")
        # A part with no rows has no mean.
        if not (parts := [part for part in parts if part[0].any()]):
            return None
        met = np.stack(parts, axis=1)
        met[0] /= met[0].sum(axis=0)
        return met
