"""Attention: in one call of cuDNN where that serves, and else as cuBLAS's products around one kernel of ours."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from oarlock_engine.backends.cuda import cublas, cudnn_attention
from oarlock_engine.backends.cuda.launching import C_TYPES, THREADS, TUNED_DTYPES, assemble, launch, launch_over
from oarlock_engine.backends.kernel import Kernel, KernelRefusedError, Operands, Site, Work, in_turn
from oarlock_engine.backends.portable import PortableKernel
from oarlock_engine.ir.arrays import FLOAT32, HALF_DTYPES, INT64, Array, DType, Layout, MaybeArray, Spec
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call
from oarlock_engine.operators.nn.activations import DropoutOp
from oarlock_engine.operators.sequence.fused_attention import AXES, Attention
from oarlock_engine.operators.shape.broadcasting import sum_to_shape

_PROJECTIONS = ("query", "key", "value")
_BESIDE = {"bias": "Bias", "mask": "Mask", "lengths": "Length", "gate": "Gate"}
"""The other operands, with the names of their types in the source."""
_KEYS_PER_THREAD = 16
_WIDEST_HEAD, _HEAD_MULTIPLE = 128, 8
"""What cuDNN takes on every card since the A100."""


def _dtype_of(site: Site[Attention], role: str) -> DType:
    return site.inputs[(getattr(site.op, role) or site.op.query).source].dtype


def _is_wanted(site: Site[Attention], role: str) -> bool:
    return (packing := getattr(site.op, role)) is not None and site.needs_grad[packing.source]


def _turned(matrices: MaybeArray) -> Array:
    return matrices.swapaxes(2, 3)


class _AttentionKernel(Kernel[Attention]):
    @classmethod
    def serves(cls, site: Site[Attention]) -> bool:
        dtype, extents = site.outputs[0].dtype, site.op.extents
        fits = all(spec.size < 2**31 and spec.dtype in C_TYPES for spec in site.inputs + site.outputs)
        has_type = dtype in TUNED_DTYPES and all(_dtype_of(site, role) == dtype for role in _PROJECTIONS)
        return fits and has_type and max(extents.b * extents.h * extents.q, extents.k) < 2**31 // THREADS

    @classmethod
    def specimen(cls, site: Site[Attention]) -> Site[Attention]:
        # An axis of length 1 is missing from the packings, and must stay so.
        extents = site.op.extents
        small = {"b": 3, "h": 2, "q": 24 if extents.q == extents.k else 16, "k": 24}
        extents = extents._replace(**{axis: length for axis, length in small.items() if getattr(extents, axis) > 1})
        # Larger scores would magnify their own rounding.
        return site.resized(op=dataclasses.replace(site.op, extents=extents, scale=extents.w**-0.5))

    def __init__(self, site: Site[Attention]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        dropout = site.op.dropout
        self._probability = float(dropout.p) if dropout and dropout.drops(site.is_train) else 0.0
        self._scores = site.op.extents[:4]

    def _projections(self, arrays: Arrays) -> Arrays:
        op = self.op
        return [None if arrays[getattr(op, role).source] is None else op.operand(role, arrays) for role in _PROJECTIONS]


class CublasAttention(_AttentionKernel):
    """It keeps the probabilities for backward."""

    name = "cublas"

    def __init__(self, site: Site[Attention]) -> None:
        super().__init__(site)
        scores, keys = Spec(self._scores, site.outputs[0].dtype), site.op.extents.k
        weights = [scores] * bool(self._probability or site.op.gate)
        self.saved, self.forward_scratch = [scores], [cublas.WORKSPACE, *weights]
        of_gate = [Spec(self._scores, FLOAT32)] * _is_wanted(site, "gate")
        self.backward_scratch = [cublas.WORKSPACE, scores, *weights, *of_gate]
        team = min(1 << ((keys - 1) // _KEYS_PER_THREAD).bit_length(), THREADS)
        self._grid = (-(-scores.size // keys * team // THREADS),)
        types: dict[str, Any] = {name: _dtype_of(site, role) for role, name in _BESIDE.items()}
        self._source = assemble("teams", "draws", "attention", T=scores.dtype, TEAM=team, **types)

    def _launch(self, name: str, operands: Operands, *arrays: Any) -> Work:
        op, beside = self.op, list[Any]()
        for role in _BESIDE:
            packing = getattr(op, role)
            beside += (operands.inputs[packing.source], *op.place(role)[1], 0)[:5] if packing else (None, 0, 0, 0, 0)
        dropout = (operands.call.key if self._probability else None, self._probability)
        sizes = (math.prod(self._scores[:3]), *self._scores[1:])
        return launch(self._source, name, self._grid, (THREADS,), *arrays, *beside, *dropout, float(op.fill), *sizes)

    def bind_forward(self, operands: Operands) -> Work:
        (query, key, value), (scores,) = self._projections(operands.inputs), operands.saved
        (workspace, weights), output = (*operands.scratch, None)[:2], self.op.operand("output", operands.outputs)
        return in_turn(
            cublas.product(query, _turned(key), scores, workspace, self.op.scale),
            self._launch("weigh", operands, scores, weights),
            cublas.product(scores if weights is None else weights, value, output, workspace),
        )

    def bind_backward(self, operands: Operands) -> Work:
        op, (query, key, value), (probabilities,) = self.op, self._projections(operands.inputs), operands.saved
        workspace, of_scores, weights, of_gate = (*operands.scratch, None, None)[:4]
        grad = op.operand("output", operands.output_grads)
        works = [
            cublas.product(grad, _turned(value), of_scores, workspace),
            self._launch("weigh_gradient", operands, probabilities, of_scores, weights, of_gate),
        ]
        products = [
            (of_scores, key, op.scale),
            (_turned(of_scores), query, op.scale),
            (_turned(probabilities if weights is None else weights), grad, 1.0),
        ]
        for (left, right, scale), target in zip(products, self._projections(operands.input_grads)):
            if target is not None:
                works.append(cublas.product(left, right, target, workspace, scale))
        for role, terms in (("bias", of_scores), ("gate", of_gate)):
            if _is_wanted(self.site, role):
                works.append(functools.partial(_sum_into, operands.call, op.operand(role, operands.input_grads), terms))
        return in_turn(*works)


def _sum_into(call: Call, target: Array, terms: MaybeArray) -> None:
    call.xp.copyto(target, sum_to_shape(terms.astype(FLOAT32, copy=False), target.shape), casting="unsafe")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class _GivenMask(DropoutOp):
    kept: Any

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0] * self.kept * (1 / (1 - self.p))]


class CudnnAttention(_AttentionKernel):
    """The scores never reach memory. cuDNN draws the dropout itself, in both directions, from the call's key."""

    name = "cudnn"

    @classmethod
    def serves(cls, site: Site[Attention]) -> bool:
        op, extents = site.op, site.op.extents
        has_heads = all(width <= _WIDEST_HEAD and not width % _HEAD_MULTIPLE for width in (extents.w, extents.v))
        is_padded = not op.lengths or op.lengths.order in ("", "b")
        has_bias = not op.bias or (
            op.bias.order in ("qk", "bqk", "hqk", "bhqk")
            and _dtype_of(site, "bias") in TUNED_DTYPES
            and not _is_wanted(site, "bias")
        )
        is_plain = not (op.mask or op.gate or (op.dropout and op.dropout.p == 1)) and min(extents.q, extents.k) > 1
        is_half = site.outputs[0].dtype in HALF_DTYPES
        return is_half and has_heads and is_padded and has_bias and is_plain and super().serves(site)

    def __init__(self, site: Site[Attention]) -> None:
        super().__init__(site)
        op, has_backward = site.op, any(site.needs_grad)
        roles = (*_PROJECTIONS, "output", *["bias"] * bool(op.bias))
        problem = cudnn_attention.Problem(
            site.device.index,
            tuple(map(self._tensor, roles)),
            op.scale,
            self._probability,
            bool(op.lengths),
            has_backward,
            site.deterministic,
        )
        self._plans = [cudnn_attention.plan(problem, backward) for backward in (False, True)[: 1 + has_backward]]
        self.reads = BackwardReads(True, tuple(range(len(site.inputs))), (0,))
        lengths, word = Spec((op.extents.b,), np.dtype("int32")), Spec((1,), INT64)
        self.saved = [Spec(self._scores[:3], FLOAT32), lengths, lengths, word, word]
        workspaces = [Spec((max(each.workspace_bytes, 1),), np.dtype("uint8")) for each in self._plans]
        # It computes all three gradients, wanted or not.
        self._unwanted = sorted({getattr(op, role).source for role in _PROJECTIONS if not _is_wanted(site, role)})
        self.forward_scratch = workspaces[:1]
        self.backward_scratch = [*workspaces[1:], *(site.inputs[source] for source in self._unwanted)]
        self._source = assemble("attention_settings", Length=_dtype_of(site, "lengths") if op.lengths else FLOAT32)

    def _tensor(self, role: str) -> cudnn_attention.Tensor:
        op, site = self.op, self.site
        order, steps = getattr(op, role).order, op.place(role)[1]
        lengths = tuple(getattr(op.extents, axis) if axis in order else 1 for axis in AXES[role])
        # cuDNN takes no step of 0, even along an axis of length 1.
        whole = math.prod(op.stored_shape(getattr(op, role)))
        dtype = site.outputs[0].dtype if role == "output" else _dtype_of(site, role)
        return cudnn_attention.Tensor(role, dtype, lengths, tuple(step or whole for step in steps))

    def _arrays(self, operands: Operands) -> dict[str, Array]:
        op, saved = self.op, dict(zip(cudnn_attention.SAVED, operands.saved, strict=True))
        inputs = {role: op.operand(role, operands.inputs) for role in (*_PROJECTIONS, "bias")}
        return inputs | saved | {"output": operands.outputs[0]}

    def bind_forward(self, operands: Operands) -> Work:
        op, (batch, _, queries, keys) = self.op, self._scores
        work = self._plans[0].bind(operands.scratch[0], **self._arrays(operands))
        if not (op.lengths or self._probability):
            return work
        lengths = (operands.inputs[op.lengths.source], op.place("lengths")[1][0]) if op.lengths else (None, 0)
        arguments = (*lengths, operands.call.key, *operands.saved[1:], batch, queries, keys)
        return in_turn(launch_over(batch, self._source, "prepare", *arguments), work)

    def bind_backward(self, operands: Operands) -> Work:
        op, (workspace, *spares) = self.op, operands.scratch
        targets = [dict(zip(self._unwanted, spares)).get(at, given) for at, given in enumerate(operands.input_grads)]
        grads = {f"of_{role}": op.operand(role, targets) for role in _PROJECTIONS}
        work = self._plans[1].bind(workspace, **self._arrays(operands), **grads, of_output=operands.output_grads[0])
        # cuDNN does not promise to write the gradients of padding.
        padded = [operands.input_grads[source] for source in {op.key.source, op.value.source} if op.lengths]
        return in_turn(*(functools.partial(array.fill, 0) for array in padded if array is not None), work)

    def reference(self, call: Call) -> Kernel[Any] | None:
        if not self._probability:
            return None
        kept, chance = self._mask(call), self._probability
        dropped = 1 - kept.mean()
        if abs(dropped - chance) > 5 * math.sqrt(chance * (1 - chance) / kept.size) + 1 / kept.size:
            raise KernelRefusedError(f"it dropped {float(dropped):.0%} of the weights instead of {chance:.0%}")
        op = dataclasses.replace(self.op, dropout=_GivenMask(p=chance, kept=kept))
        site: Site[Any] = dataclasses.replace(self.site, op=op)
        return PortableKernel(site)

    def _mask(self, call: Call) -> Array:
        """With equal scores and the rows of an identity for values, the output is the weights themselves."""
        op, site, device, (*_, keys, _, width) = self.op, self.site, call.device, self.op.extents
        inputs, (output,), saved, scratch = (
            [device.zeros(*spec) for spec in specs]
            for specs in (site.inputs, site.outputs, self.saved, self.forward_scratch)
        )
        if op.lengths:
            device.copy(inputs[op.lengths.source], np.array(keys, FLOAT32))
        work, columns = self.bind_forward(Operands(call, inputs, [output], saved, scratch)), []
        for start in range(0, keys, width):
            device.copy(op.operand("value", inputs), np.eye(keys, width, -start, FLOAT32))
            work()
            columns.append(op.operand("output", [output.astype(FLOAT32)]))
        return (device.xp.concatenate(columns, axis=3)[..., :keys] > 0).astype(FLOAT32)
