"""A GPU's table of kernels, none of which is trusted until it has matched its reference on the card."""

import functools
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

from oarlock_engine.backends.backend import Backend, Check, KernelTable
from oarlock_engine.backends.chains import FORMULAS
from oarlock_engine.backends.cuda import byte_images, greedy, pieces, system
from oarlock_engine.backends.cuda.attention import CublasAttention, CudnnAttention
from oarlock_engine.backends.cuda.batch_norm import CudaBatchNorm, CudaPooledBatchNorm
from oarlock_engine.backends.cuda.convolution import CudnnConvolution
from oarlock_engine.backends.cuda.deformable import CudaDeformable
from oarlock_engine.backends.cuda.dense import CublasDense, CublasLtDense
from oarlock_engine.backends.cuda.elementwise import CudaDropout, CudaElementwise
from oarlock_engine.backends.cuda.embedding import CudaEmbedding
from oarlock_engine.backends.cuda.launching import TUNED_DTYPES
from oarlock_engine.backends.cuda.layer_norm import CudaLayerNorm
from oarlock_engine.backends.cuda.pooling import CudaPooling
from oarlock_engine.backends.cuda.products import CublasInterleaved, CublasProduct
from oarlock_engine.backends.cuda.recurrent import CublasRecurrent
from oarlock_engine.backends.cuda.regions import CudaRegionAverage, CudaROIPooling
from oarlock_engine.backends.cuda.softmax import CudaSoftmax, CudaSoftmaxLoss
from oarlock_engine.backends.kernel import Kernel, Site
from oarlock_engine.backends.portable import PortableKernel
from oarlock_engine.backends.vetting import ChoiceCache, Vetting
from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.byte_images import ByteImages
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.operator import Arrays
from oarlock_engine.ir.registry import OPERATORS
from oarlock_engine.operators.linalg.solvers import Eigenvectors
from oarlock_engine.operators.math.chain import Chain
from oarlock_engine.operators.math.sketches import Transform
from oarlock_engine.operators.nn.batch_norm import FusedBatchNorm, PooledBatchNorm, ShortcutBatchNorm
from oarlock_engine.operators.nn.fused_layers import ActivatedDense, ResidualNorm
from oarlock_engine.operators.sequence.attention import Interleaved
from oarlock_engine.operators.sequence.fused_attention import Attention

_WITH_LOOPS = {
    OPERATORS[f"_contrib_{name}"]
    for name in ("MultiBoxTarget", "MultiBoxDetection", "Proposal", "MultiProposal", "box_nms", "bipartite_matching")
} | {OPERATORS[name] for name in ("_contrib_Proposal_v3", "MultiProposal", "MultiProposalTarget")}
_LOOPS, _IMAGES, _COPIES = "Box suppression and matching", "Normalising images", "Copying many arrays"

KERNELS: KernelTable = {
    FusedBatchNorm: [CudaBatchNorm],
    ShortcutBatchNorm: [CudaBatchNorm],
    PooledBatchNorm: [CudaPooledBatchNorm],
    Chain: [CudaElementwise],
    OPERATORS["Convolution"]: [CudnnConvolution],
    OPERATORS["Deconvolution"]: [CudnnConvolution],
    OPERATORS["FullyConnected"]: [CublasLtDense, CublasDense],
    ActivatedDense: [CublasLtDense, CublasDense],
    Attention: [CudnnAttention, CublasAttention],
    **{op: [CublasInterleaved] for op in OPERATORS.values() if issubclass(op, Interleaved)},
    OPERATORS["RNN"]: [CublasRecurrent],
    OPERATORS["LayerNorm"]: [CudaLayerNorm],
    ResidualNorm: [CudaLayerNorm],
    OPERATORS["Embedding"]: [CudaEmbedding],
    **{OPERATORS[name]: [pieces.CudaJoin] for name in ("Concat", "_rnn_param_concat", "stack")},
    **{OPERATORS[name]: [CublasProduct] for name in ("dot", "batch_dot")},
    OPERATORS["Pooling"]: [CudaPooling],
    OPERATORS["ROIPooling"]: [CudaROIPooling],
    **{
        OPERATORS[f"_contrib_{name}"]: [CudaRegionAverage]
        for name in ("ROIAlign", "PSROIPooling", "PSROIALIGNAVEPooling")
    },
    OPERATORS["_contrib_DeformablePSROIPooling"]: [CudaRegionAverage],
    **{OPERATORS[f"_contrib_{kind}DeformableConvolution"]: [CudaDeformable] for kind in ("", "Modulated")},
    OPERATORS["Dropout"]: [CudaDropout],
    OPERATORS["SoftmaxOutput"]: [CudaSoftmaxLoss],
    **{OPERATORS[name]: [CudaSoftmax] for name in ("softmax", "softmin", "log_softmax", "SoftmaxActivation")},
    **{OPERATORS[name]: [CudaElementwise] for name in (*FORMULAS, "Activation", "LeakyReLU") if name in OPERATORS},
    **{OPERATORS[name]: [CudaElementwise] for name in ("Cast", "amp_cast")},
}


class LoopsOnHost(PortableKernel):
    """Where the card's loops have failed their check."""

    name = "host"
    uses_host = True


class Uncaptured(PortableKernel):
    """For what asks the host, and FFTs: a graph would go on using the memory of a plan that CuPy had dropped."""

    uses_host = True


class CudaBackend(Backend):
    name = "cuda"
    kernels = KERNELS
    captures_graphs = True
    plans_kept = 512
    """Planning takes longer than a GPU's step, and a detector's images come in hundreds of sizes."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._vetting = Vetting(ChoiceCache(system.fingerprint(device)))
        self._checks = {
            _LOOPS: functools.partial(greedy.complaint, device),
            _IMAGES: functools.partial(byte_images.complaint, device),
            _COPIES: functools.partial(pieces.complaint, device),
        }

    def trusts(self, work: str, check: Check) -> bool:
        if complaint := self._vetting.complaint(work, check):
            self.warn(work, self.name, complaint)
        return not complaint

    def checks(self) -> Iterator[tuple[str, Check]]:
        return iter(self._checks.items())

    def load(self, target: Array, feed: Array) -> None:
        if isinstance(feed, ByteImages) and target.dtype in TUNED_DTYPES and self._trusts_own(_IMAGES):
            with self.device.active():
                byte_images.normalize(target, feed)
        else:
            super().load(target, feed)

    def copy_all(self, pairs: Sequence[tuple[Array, Any]]) -> None:
        together = [len(pairs) > 1 and pieces.takes(self.device, *pair) for pair in pairs]
        if not (any(together) and self._trusts_own(_COPIES)):
            return super().copy_all(pairs)
        with self.device.active():
            rows = [(target.reshape(1, -1), source.reshape(1, -1)) for target, source in compress(pairs, together)]
            pieces.copying(rows)()
        return super().copy_all([pair for pair, is_done in zip(pairs, together) if not is_done])

    def run_loop(self, name: str, inputs: Arrays, outputs: Arrays, *settings: Any) -> None:
        if self._trusts_own(_LOOPS):
            getattr(greedy, name)(*map(self.device.xp.ascontiguousarray, inputs), *outputs, *settings)
        else:
            super().run_loop(name, inputs, outputs, *settings)

    def _trusts_own(self, work: str) -> bool:
        return self.trusts(work, self._checks[work])

    def _build(self, candidate: type[Kernel[Any]], site: Site[Any]) -> Kernel[Any]:
        return self._vetting.build(candidate, site)

    def _portable(self, site: Site[Any]) -> Kernel[Any]:
        if type(site.op) in _WITH_LOOPS and not self._trusts_own(_LOOPS):
            return LoopsOnHost(site)
        return Uncaptured(site) if isinstance(site.op, Transform | Eigenvectors) else super()._portable(site)
