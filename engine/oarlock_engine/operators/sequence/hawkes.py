"""The likelihood of events that excite further ones of their own kind (Hawkes, 1971)."""

from collections.abc import Iterator
from typing import NamedTuple

from oarlock_engine.ir.arrays import INT32, Array
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialDTypes, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.support.errors import EngineError


class _Moment(NamedTuple):
    """Just before an event. Each array is (sequences, marks)."""

    happens: Array
    memory: Array
    slope: Array
    """The memory's derivative by `beta`."""


@register("_contrib_hawkesll")
class HawkesLikelihood(Operator):
    """Each sequence's log-likelihood up to `max_time`, and the memory of its events then.

    A mark's intensity is `lda + alpha * beta * memory`. Its memory starts as `state`, gains 1 at each of its events,
    and decays at the rate `beta`. Only `lda`, `alpha` and `beta` get a gradient, and only from the likelihood.
    """

    inputs = ("lda", "alpha", "beta", "state", "lags", "marks", "valid_length", "max_time")
    outputs = ("output", "out_state")
    any_dtype = ("state", "lags", "marks", "valid_length", "max_time")
    no_gradient = ("state", "lags", "marks", "valid_length", "max_time")
    reads = ("grad", "inputs")

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        background, lags = shapes[0] or shapes[3], shapes[4] or shapes[5]
        if background is None or lags is None:
            return shapes
        require_rank(background, 2, name="lda")
        require_rank(lags, 2, name="lags")
        (count, marks), events = background, (background[0], lags[1])
        return [background, (marks,), (marks,), background, events, events, (count,), (count,)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [shapes[0][:1], shapes[0]]

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        own = list(super().expected_dtypes(dtypes))
        own[5] = INT32 if own[5] is None else own[5]
        return own

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (background, alpha, beta, state, *_, max_time) = call.xp, inputs
        likelihood, gains = xp.zeros_like(state), state
        for happens, memory, _ in self._moments(call, inputs):
            likelihood = likelihood + xp.log(xp.where(happens, background + alpha * beta * memory, 1))
            gains = gains + happens
        # What the memory has lost is the integral of beta times the memory.
        return [(likelihood - background * max_time[:, None] - alpha * (gains - memory)).sum(axis=1), memory]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, (background, alpha, beta, state, *_, max_time) = call.xp, inputs
        of_background, of_alpha, of_beta = xp.zeros_like(state) - max_time[:, None], -state, xp.zeros_like(state)
        for happens, memory, slope in self._moments(call, inputs):
            inverse = happens / xp.where(happens, background + alpha * beta * memory, 1)
            of_background = of_background + inverse
            of_alpha = of_alpha + inverse * beta * memory - happens
            of_beta = of_beta + inverse * alpha * (memory + beta * slope)
        grad = grads[0][:, None]
        return [
            grad * of_background,
            (grad * (of_alpha + memory)).sum(axis=0),
            (grad * (of_beta + alpha * slope)).sum(axis=0),
        ]

    def _moments(self, call: Call, inputs: Arrays) -> Iterator[_Moment]:
        """One for each event, and a last at `max_time`, when nothing happens."""
        xp, (_, _, beta, memory, lags, marks, lengths, max_time) = call.xp, inputs
        valid = xp.arange(lags.shape[1]) < lengths[:, None]
        if call.device.kind == "cpu" and (bad := marks[valid & ((marks < 0) | (marks >= len(beta)))]).size:
            raise EngineError(f"marks has {bad[0]}, but beta has room only for 0 to {len(beta) - 1}.")
        lags, slope = xp.where(valid, lags, 0), xp.zeros_like(memory)
        waits = xp.concatenate([lags, (max_time - lags.sum(axis=1))[:, None]], axis=1)
        kinds = xp.concatenate([xp.where(valid, marks.astype(INT32), -1), xp.full((len(marks), 1), -1)], axis=1)
        for at in range(waits.shape[1]):
            wait, happens = waits[:, at, None], kinds[:, at, None] == xp.arange(len(beta))
            decay = xp.exp(-beta * wait)
            memory, slope = memory * decay, (slope - wait * memory) * decay
            yield _Moment(happens, memory, slope)
            memory = memory + happens
