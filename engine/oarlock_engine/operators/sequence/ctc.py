"""Connectionist temporal classification: the loss for labels whose alignment with time is not known."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from oarlock_engine.ir.arrays import FLOAT64, Array
from oarlock_engine.ir.operator import Arrays, Call, IndexRange, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.nn.labels import as_indices, check_on_host
from oarlock_engine.support.errors import EngineError

# Stands for the logarithm of zero. Being finite, it never makes a NaN.
_NEVER = -1e30


class Lattice(NamedTuple):
    """The alignments of a batch. A state is a label, or a blank before, between or after labels."""

    log_probabilities: Array
    """(time, batch, classes)"""
    emitted: tuple[Array, ...]
    """Indexes those by (time, batch, state)."""
    skips: Array
    """(batch, states): whether a state can be reached from two before it."""
    is_final: Array
    steps: Array


def _advanced(xp: Any, scores: Array, skips: Array) -> Array:
    """Each state's log-probability after one more move."""
    padded = xp.concatenate([xp.full((len(scores), 2), _NEVER), scores], axis=1)
    return xp.logaddexp(xp.logaddexp(scores, padded[:, 1:-1]), xp.where(skips, padded[:, :-2], _NEVER))


def _prefixes(xp: Any, lattice: Lattice) -> tuple[Array, Array]:
    """The log-probability of being in each state at each time, and that of each whole label."""
    scores = lattice.log_probabilities[lattice.emitted]
    scores[0, :, 2:] = _NEVER
    for step in range(1, len(scores)):
        scores[step] += _advanced(xp, scores[step - 1], lattice.skips)
    ends = xp.where(lattice.is_final, scores[lattice.steps - 1, xp.arange(scores.shape[1])], _NEVER)
    best = ends.max(axis=1)
    return scores, best + xp.log(xp.exp(ends - best[:, None]).sum(axis=1))


@register("CTCLoss", "ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss")
class CTCLoss(Operator):
    """Each example's negative log-likelihood, from scores (time, batch, classes) that have had no softmax.

    The blank is the first class and labels are padded with 0, or it is the last and they are padded with -1. A label
    too long for its data has no loss and no gradient.
    """

    use_data_lengths: bool = False
    use_label_lengths: bool = False
    blank_label: Literal["first", "last"] = "first"

    inputs = ("data", "label", "data_lengths", "label_lengths")
    outputs = ("output0",)
    no_gradient = any_dtype = inputs[1:]
    reads = ("grad", "inputs")
    scatters = True

    def input_names(self) -> Sequence[str]:
        used = (True, True, self.use_data_lengths, self.use_label_lengths)
        return [name for name, is_used in zip(self.inputs, used) if is_used]

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return [*shapes[:2], *[shapes[0] and shapes[0][1:2]] * (len(shapes) - 2)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        data, label = shapes[:2]
        if len(data) != 3 or len(label) != 2 or data[1] != label[0]:
            raise EngineError(f"data {data} must be (time, batch, classes), and label {label} (batch, length).")
        return [data[1:2]]

    def _lattice(self, call: Call, inputs: Arrays) -> Lattice:
        xp, data, labels = call.xp, inputs[0].astype(FLOAT64), as_indices(inputs[1])
        time, batch, classes = data.shape
        blank, padding = (0, 0) if self.blank_label == "first" else (classes - 1, -1)
        if self.use_label_lengths:
            check_on_host(call, inputs[-1], IndexRange(labels.shape[1] + 1), "label length")
            is_label = xp.arange(labels.shape[1]) < as_indices(inputs[-1])[:, None]
        else:
            is_label = xp.cumsum(labels == padding, axis=1) == 0
        if self.use_data_lengths:
            check_on_host(call, inputs[2], IndexRange(time + 1), "data length")
        states = xp.full((batch, 2 * labels.shape[1] + 1), blank, labels.dtype)
        states[:, 1::2] = xp.where(is_label, labels, blank)
        check_on_host(call, states, IndexRange(classes))
        skips = xp.zeros(states.shape, bool)
        skips[:, 2:] = states[:, 2:] != states[:, :-2]
        steps = xp.clip(as_indices(inputs[2]), 0, time) if self.use_data_lengths else xp.full(batch, time)
        to_go = 2 * is_label.sum(axis=1)[:, None] - xp.arange(states.shape[1])
        # Padding may hold anything, NaN included.
        data = xp.where((xp.arange(time)[:, None] < steps)[..., None], data, 0)
        data -= data.max(axis=2, keepdims=True)
        data -= xp.log(xp.exp(data).sum(axis=2, keepdims=True))
        emitted = (xp.arange(time)[:, None, None], xp.arange(batch)[:, None], xp.clip(states, 0, classes - 1))
        return Lattice(data, emitted, skips, (to_go >= 0) & (to_go < 2) & (steps[:, None] > 0), steps)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        _, total = _prefixes(call.xp, self._lattice(call, inputs))
        return [call.xp.where(total > _NEVER / 2, -total, 0)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, lattice = call.xp, self._lattice(call, inputs)
        paths, total = _prefixes(xp, lattice)
        emissions, skips_back = lattice.log_probabilities[lattice.emitted], xp.roll(lattice.skips, -2, axis=1)[:, ::-1]
        rest = xp.full(paths.shape[1:], _NEVER)
        for step in reversed(range(len(paths))):
            rest = xp.where(lattice.is_final & (lattice.steps[:, None] == step + 1), 0, rest)
            paths[step] += rest
            rest = _advanced(xp, (rest + emissions[step])[:, ::-1], skips_back)[:, ::-1]
        gradient = xp.exp(lattice.log_probabilities)
        xp.add.at(gradient, lattice.emitted, -xp.exp(xp.minimum(paths - total[:, None], 0)))
        counts = (xp.arange(len(paths))[:, None] < lattice.steps) & (total > _NEVER / 2)
        return [gradient * (counts * grads[0])[..., None]]
