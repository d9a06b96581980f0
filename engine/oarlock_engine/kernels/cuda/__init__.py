"""Tuned kernels for NVIDIA GPUs: cuDNN, cuBLAS, and our own CUDA sources. Importing this needs CuPy."""

from oarlock_engine.kernels.choice import KernelTable
from oarlock_engine.kernels.cuda.batch_norm import CudaBatchNorm, CudaPooledBatchNorm
from oarlock_engine.kernels.cuda.deformable import CudaDeformable
from oarlock_engine.kernels.cuda.elementwise import CudaDropout, CudaElementwise
from oarlock_engine.kernels.cuda.formulas import FORMULAS
from oarlock_engine.kernels.cuda.greedy import GreedyOnHost
from oarlock_engine.kernels.cuda.layers import CublasFullyConnected, CudnnConvolution
from oarlock_engine.kernels.cuda.pooling import CudaPooling
from oarlock_engine.kernels.cuda.products import CublasProduct
from oarlock_engine.kernels.cuda.regions import CudaRegionAverage, CudaROIPooling
from oarlock_engine.kernels.cuda.softmax import CudaSoftmax, CudaSoftmaxLoss
from oarlock_engine.operators.batch_norm import FusedBatchNorm, PooledBatchNorm, ShortcutBatchNorm
from oarlock_engine.operators.chain import Chain
from oarlock_engine.operators.registry import OPERATORS

_GREEDY = ("MultiBoxTarget", "MultiBoxDetection", "Proposal", "MultiProposal", "box_nms", "bipartite_matching")

KERNELS: KernelTable = {
    FusedBatchNorm: [CudaBatchNorm],
    ShortcutBatchNorm: [CudaBatchNorm],
    PooledBatchNorm: [CudaPooledBatchNorm],
    Chain: [CudaElementwise],
    OPERATORS["Convolution"]: [CudnnConvolution],
    OPERATORS["Deconvolution"]: [CudnnConvolution],
    OPERATORS["FullyConnected"]: [CublasFullyConnected],
    **{OPERATORS[name]: [CublasProduct] for name in ("dot", "batch_dot")},
    OPERATORS["Pooling"]: [CudaPooling],
    OPERATORS["ROIPooling"]: [CudaROIPooling],
    **{OPERATORS[f"_contrib_{name}"]: [CudaRegionAverage] for name in ("ROIAlign", "PSROIPooling")},
    OPERATORS["_contrib_DeformablePSROIPooling"]: [CudaRegionAverage],
    **{OPERATORS[f"_contrib_{kind}DeformableConvolution"]: [CudaDeformable] for kind in ("", "Modulated")},
    OPERATORS["Dropout"]: [CudaDropout],
    OPERATORS["SoftmaxOutput"]: [CudaSoftmaxLoss],
    **{OPERATORS[f"_contrib_{name}"]: [GreedyOnHost] for name in _GREEDY},
    **{OPERATORS[name]: [CudaSoftmax] for name in ("softmax", "softmin", "log_softmax", "SoftmaxActivation")},
    **{OPERATORS[name]: [CudaElementwise] for name in (*FORMULAS, "Activation", "LeakyReLU") if name in OPERATORS},
}
