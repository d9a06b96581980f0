"""The CPU's table of kernels."""

from typing import Any

import oarlock_engine.operators  # noqa: F401 (registers them)
from oarlock_engine.backends.backend import Backend, KernelTable
from oarlock_engine.backends.chains import FORMULAS
from oarlock_engine.backends.cpu.attention import BlockedAttention
from oarlock_engine.backends.cpu.batch_norm import RowwiseBatchNorm
from oarlock_engine.backends.cpu.cross_entropy import RowwiseCrossEntropy
from oarlock_engine.backends.cpu.dropout import HashedDropout
from oarlock_engine.backends.cpu.elementwise import LanewiseChain
from oarlock_engine.backends.cpu.embedding import RowwiseEmbedding
from oarlock_engine.backends.cpu.jitter import PlanarJitter
from oarlock_engine.backends.cpu.layer_norm import RowwiseLayerNorm
from oarlock_engine.backends.cpu.layers import (
    DirectConvolution,
    PointwiseConvolution,
    TiledFullyConnected,
    TiledTurnedDense,
    WinogradConvolution,
)
from oarlock_engine.backends.cpu.pooling import LanewisePooling
from oarlock_engine.backends.cpu.recurrent import SteppedRecurrent
from oarlock_engine.backends.cpu.roi_pooling import CompiledROIPooling
from oarlock_engine.backends.cpu.softmax import RowwiseSoftmax
from oarlock_engine.backends.cpu.taps import LanewiseTaps
from oarlock_engine.backends.cpu.widening import WidenedKernel, in_single_precision
from oarlock_engine.backends.kernel import Kernel, Site
from oarlock_engine.backends.portable import PortableKernel
from oarlock_engine.ir.registry import OPERATORS, find_operator
from oarlock_engine.operators.image.colours import Jitter
from oarlock_engine.operators.math.chain import Chain
from oarlock_engine.operators.nn.batch_norm import FusedBatchNorm
from oarlock_engine.operators.nn.dense import TurnedDense
from oarlock_engine.operators.nn.fused_layers import ResidualNorm
from oarlock_engine.operators.nn.fused_loss import PickedLogSoftmax
from oarlock_engine.operators.nn.taps import TapOperator
from oarlock_engine.operators.sequence.fused_attention import Attention

KERNELS: KernelTable = {
    FusedBatchNorm: [RowwiseBatchNorm],
    find_operator("Convolution"): [PointwiseConvolution, WinogradConvolution, DirectConvolution],
    find_operator("Deconvolution"): [WinogradConvolution, DirectConvolution],
    find_operator("FullyConnected"): [TiledFullyConnected],
    TurnedDense: [TiledTurnedDense],
    find_operator("Pooling"): [LanewisePooling],
    find_operator("ROIPooling"): [CompiledROIPooling],
    **{operator: [LanewiseTaps] for operator in OPERATORS.values() if issubclass(operator, TapOperator)},
    **{operator: [PlanarJitter] for operator in OPERATORS.values() if issubclass(operator, Jitter)},
    find_operator("Dropout"): [HashedDropout],
    find_operator("Embedding"): [RowwiseEmbedding],
    find_operator("RNN"): [SteppedRecurrent],
    Attention: [BlockedAttention],
    PickedLogSoftmax: [RowwiseCrossEntropy],
    **{operator: [RowwiseLayerNorm] for operator in (find_operator("LayerNorm"), ResidualNorm)},
    **{find_operator(name): [RowwiseSoftmax] for name in ("softmax", "softmin", "log_softmax")},
    Chain: [LanewiseChain],
    **{OPERATORS[name]: [LanewiseChain] for name in (*FORMULAS, "Activation", "LeakyReLU") if name in OPERATORS},
}


class CpuBackend(Backend):
    name = "cpu"
    kernels = KERNELS
    stores_bfloat16 = False

    def _first_that_serves(self, site: Site[Any], node: str) -> Kernel[Any]:
        if (wide := in_single_precision(site)) is None:
            return super()._first_that_serves(site, node)
        inner = self.dispatch(wide, node)
        return self._portable(site) if type(inner) is PortableKernel else WidenedKernel(site, inner)
