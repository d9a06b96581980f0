"""Tuned float32 kernels for the CPU: Numba loops over channels-last memory."""

from oarlock_engine.kernels.choice import KernelTable
from oarlock_engine.kernels.cpu.batch_norm import RowwiseBatchNorm
from oarlock_engine.kernels.cpu.elementwise import FlatActivation, FlatAdd, HashedDropout
from oarlock_engine.kernels.cpu.layers import (
    DirectConvolution,
    PointwiseConvolution,
    TiledFullyConnected,
    WinogradConvolution,
)
from oarlock_engine.kernels.cpu.pooling import LanewisePooling
from oarlock_engine.kernels.cpu.roi_pooling import CompiledROIPooling
from oarlock_engine.kernels.cpu.taps import LanewiseTaps
from oarlock_engine.operators.batch_norm import FusedBatchNorm
from oarlock_engine.operators.registry import OPERATORS, find_operator
from oarlock_engine.operators.taps import TapOperator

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
