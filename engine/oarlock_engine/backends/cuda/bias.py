"""Adding a layer's bias, and summing its gradient."""

from oarlock_engine.backends.cuda.launching import Columns, assemble
from oarlock_engine.backends.kernel import Work
from oarlock_engine.ir.arrays import Array, Spec


class Bias:
    """For an output whose last axis in memory is its channels."""

    def __init__(self, output: Spec, channels: int, *more_sources: str) -> None:
        self.columns = Columns(output, channels)
        self.partials = self.columns.partials
        self._dtype = output.dtype
        self.source = assemble("columns", "bias", *more_sources, T=output.dtype, LANES=self.columns.lanes)

    def add(self, output: Array, bias: Array) -> Work:
        return self.columns.over_rows(self.source, "add_bias", output, bias)

    def start_sum(self, grad: Array, partials: Array) -> Work:
        return self.columns.over_rows(self.source, "sum_gradient", grad, partials)

    def finish_sum(self, partials: Array, target: Array, adds: bool = False) -> Work:
        """The target has the output's dtype, or float32."""
        columns, name = self.columns, "finish_gradient" if target.dtype == self._dtype else "finish_wide_gradient"
        return columns.over_channels(self.source, name, partials, target, columns.parts, columns.channels, adds)
