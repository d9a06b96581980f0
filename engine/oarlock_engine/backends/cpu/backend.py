"""The CPU's table of kernels."""

import oarlock_engine.operators  # noqa: F401 (registers them)
from oarlock_engine.backends.backend import Backend, KernelTable
from oarlock_engine.backends.cpu.batch_norm import RowwiseBatchNorm
from oarlock_engine.backends.cpu.elementwise import FlatActivation, FlatAdd, HashedDropout
from oarlock_engine.backends.cpu.layers import (
    DirectConvolution,
    PointwiseConvolution,
    TiledFullyConnected,
    WinogradConvolution,
)
from oarlock_engine.backends.cpu.pooling import LanewisePooling
from oarlock_engine.backends.cpu.roi_pooling import CompiledROIPooling
from oarlock_engine.backends.cpu.taps import LanewiseTaps
from oarlock_engine.ir.registry import OPERATORS, find_operator
from oarlock_engine.operators.nn.batch_norm import FusedBatchNorm
from oarlock_engine.operators.nn.taps import TapOperator

KERNELS: KernelTable = {
    FusedBatchNorm: [RowwiseBatchNorm],
    find_operator("Convolution"): [PointwiseConvolution, WinogradConvolution, DirectConvolution],
    find_operator("Deconvolution"): [WinogradConvolution, DirectConvolution],
    find_operator("FullyConnected"): [TiledFullyConnected],
    find_operator("Pooling"): [LanewisePooling],
    find_operator("ROIPooling"): [CompiledROIPooling],
    **{operator: [LanewiseTaps] for operator in OPERATORS.values() if issubclass(operator, TapOperator)},
    find_operator("Dropout"): [HashedDropout],
    find_operator("elemwise_add"): [FlatAdd],
    **{find_operator(name): [FlatActivation] for name in ("Activation", "relu", "tanh", "sigmoid")},
}


class CpuBackend(Backend):
    name = "cpu"
    kernels = KERNELS
