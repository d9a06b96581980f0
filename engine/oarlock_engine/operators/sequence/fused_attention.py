"""Attention as one operator, on arrays left as the projections made them. Only the fusion pass makes these."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock_engine.ir.arrays import Array, MaybeArray, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.operators.math.sums import product, total
from oarlock_engine.operators.nn.activations import DropoutOp
from oarlock_engine.operators.nn.labels import as_indices
from oarlock_engine.operators.nn.softmax import softmax
from oarlock_engine.operators.shape.broadcasting import sum_to_shape

AXES = {
    "query": "bhqw",
    "key": "bhkw",
    "value": "bhkv",
    "bias": "bhqk",
    "mask": "bhqk",
    "lengths": "bhq",
    "gate": "bhqk",
    "output": "bhqv",
}
"""Each operand's axes, by their letters in `Extents`."""


class Extents(NamedTuple):
    b: int
    """The batch."""
    h: int
    """Heads."""
    q: int
    """Queries."""
    k: int
    """Keys."""
    w: int
    """The width of a query or a key."""
    v: int
    """The width of a value."""


class Packing(NamedTuple):
    """Where an operand lies in a contiguous array, whatever shape that has."""

    source: int
    """Which input that is."""
    order: str
    """The array's axes, slowest first. The operand repeats along those that are missing, and "p" counts `parts`."""
    part: int = 0
    parts: int = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Attention(Operator):
    """dropout(softmax(where(mask, scale * query @ key.T + bias, fill)) * gate) @ value, for each example and head.

    Only a row's first `lengths` keys take part in its softmax. The queries, keys and values each have an input of
    their own, or are together all the parts of one, and their last axes are contiguous.
    """

    extents: Extents
    query: Packing
    key: Packing
    value: Packing
    output: Packing
    scale: float = 1.0
    bias: Packing | None = None
    mask: Packing | None = None
    fill: float = 0.0
    lengths: Packing | None = None
    gate: Packing | None = None
    dropout: DropoutOp | None = None

    name = "attention"
    reads = ("grad", "inputs")

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return self.dropout is not None

    @property
    def no_gradient(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("mask", "lengths")

    @property
    def any_dtype(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("bias", "mask", "lengths", "gate")

    def packings(self) -> dict[str, Packing]:
        """Of the inputs that it has, by role."""
        return {role: packing for role in AXES if role != "output" and (packing := getattr(self, role))}

    def input_names(self) -> Sequence[str]:
        """An input that holds several operands is named after the first."""
        names = {packing.source: role for role, packing in reversed(self.packings().items())}
        return [names[source] for source in range(len(names))]

    def stored_shape(self, packing: Packing) -> Shape:
        return tuple(packing.parts if axis == "p" else getattr(self.extents, axis) for axis in packing.order) or (1,)

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return [self.stored_shape(getattr(self, name)) for name in self.input_names()]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [self.stored_shape(self.output)]

    def trial_inputs(self, shapes: Shapes, rng: Any) -> dict[int, Array]:
        names, made = self.input_names(), {}
        if "mask" in names:
            made["mask"] = rng.integers(0, 2, shapes[names.index("mask")])
        if "lengths" in names:
            made["lengths"] = lengths = rng.integers(1, self.extents.k, shapes[names.index("lengths")], endpoint=True)
            lengths.flat[1:2] = 0
        return {names.index(name): values for name, values in made.items()}

    def place(self, role: str) -> tuple[int, Shape]:
        """An operand's first element in its array, and its step along each of its `AXES`, in elements."""
        packing = getattr(self, role)
        shape = self.stored_shape(packing)
        steps = {axis: math.prod(shape[at + 1 :]) for at, axis in enumerate(packing.order)}
        return packing.part * steps.get("p", 0), tuple(steps.get(axis, 0) for axis in AXES[role])

    def operand(self, role: str, arrays: Arrays) -> MaybeArray:
        """A view with its `AXES`, of length 1 where it repeats."""
        if (packing := getattr(self, role)) is None:
            return None
        order = packing.order + "".join(axis for axis in "p" + AXES[role] if axis not in packing.order)
        shape = self.stored_shape(packing)[: len(packing.order)]
        array = arrays[packing.source].reshape(shape + (1,) * (len(order) - len(shape)))
        return array.transpose([order.index(axis) for axis in "p" + AXES[role]])[packing.part]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        weights = self._dropped(call, self._gated(self._probabilities(call, inputs), inputs))
        output = call.xp.empty(self.stored_shape(self.output), weights.dtype)
        self.operand("output", [output])[...] = product(weights, self.operand("value", inputs))
        return [output]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, grad, probabilities = call.xp, self.operand("output", grads), self._probabilities(call, inputs)
        query, key, value = (self.operand(role, inputs) for role in ("query", "key", "value"))
        of_gated = self._dropped(call, product(grad, value.swapaxes(2, 3)))
        of_scores = self._gated(of_gated, inputs)
        of_scores = probabilities * (of_scores - total(of_scores * probabilities, 3, keepdims=True))
        if self.mask:
            of_scores = xp.where(self.operand("mask", inputs) != 0, of_scores, 0)
        formulas = {
            "query": lambda: product(of_scores, key) * self.scale,
            "key": lambda: product(of_scores.swapaxes(2, 3), query) * self.scale,
            "value": lambda: product(self._dropped(call, self._gated(probabilities, inputs)).swapaxes(2, 3), grad),
            "bias": lambda: of_scores,
            "gate": lambda: of_gated * probabilities,
        }
        results = [xp.empty(spec.shape, grad.dtype) if on else None for spec, on in zip(call.inputs, call.needs_grad)]
        for role, packing in self.packings().items():
            if call.needs_grad[packing.source]:
                target = self.operand(role, results)
                target[...] = sum_to_shape(formulas[role](), target.shape)
        return results

    def _probabilities(self, call: Call, inputs: Arrays) -> Array:
        xp = call.xp
        scores = product(self.operand("query", inputs), self.operand("key", inputs).swapaxes(2, 3)) * self.scale
        if self.bias:
            scores += self.operand("bias", inputs)
        if self.mask:
            scores = xp.where(self.operand("mask", inputs) != 0, scores, self.fill)
        if not self.lengths:
            return softmax(xp, scores, 3)
        included = xp.arange(self.extents.k) < as_indices(self.operand("lengths", inputs))[..., None]
        return xp.where(included, softmax(xp, xp.where(included, scores, -xp.inf), 3), 0)

    def _gated(self, array: Array, inputs: Arrays) -> Array:
        return array * self.operand("gate", inputs) if self.gate else array

    def _dropped(self, call: Call, array: Array) -> Array:
        return self.dropout.forward(call, [array])[0] if self.dropout else array
