"""The check of backward against finite differences."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, is_float
from oarlock_jobs.custom_ops.checking.conduct import UNREPEATABLE, is_repeatable
from oarlock_jobs.custom_ops.checking.differences import Slopes, measure
from oarlock_jobs.custom_ops.checking.inputs import is_label
from oarlock_jobs.custom_ops.checking.report import Finding, gravest
from oarlock_jobs.custom_ops.checking.trial import OperatorRun, Subject
from oarlock_jobs.custom_ops.functions.definition import Taker

Arrays = Sequence[np.ndarray]


class Objective(NamedTuple):
    """What backward should give the gradient of: the sum of these terms, given the inputs and the outputs."""

    terms: Callable[[Arrays, Arrays], Arrays]
    needs_outputs: bool = True


def stated_loss(subject: Subject, loss: Callable[..., Any], attributes: Mapping[str, Any]) -> Objective:
    taker = Taker.of(loss, [*subject.names, "output", *attributes, "xp"], "loss=")

    def terms(inputs: Arrays, outputs: Arrays) -> Arrays:
        output = outputs[0] if len(outputs) == 1 else tuple(outputs)
        return [np.asarray(taker({**attributes, **dict(zip(subject.names, inputs)), "output": output, "xp": np}))]

    return Objective(terms, "output" in taker.names)


def gradient(trial: OperatorRun, loss: Objective | None) -> Finding:
    subject = trial.subject
    reads_heads = bool(subject.op.declared_reads()[0])
    gives_any = any(values.any() for values in trial.gradient_values)
    if not any(subject.op.differentiable_inputs()):
        return Finding("skipped", "It has no backward, so gradients stop here.")
    if not (gives_any or reads_heads or loss):
        return Finding("skipped", "It gives no gradient on these inputs, which is right if it only makes targets.")
    if not is_repeatable(trial):
        return Finding("skipped", UNREPEATABLE)
    if reads_heads and gives_any and _ignores_heads(trial):
        grad, loss_way = ("grad", "drop that parameter") if subject.is_function else ("out_grad", "need_top_grad=False")
        return Finding("failed", f"backward ignores {grad}. Multiply by it or, if this is a loss, say so: {loss_way}.")
    if reads_heads or any(array.was_used for array in trial.offered["out_grad"]):
        objective = _weighted_outputs(subject, loss)
    elif loss:
        objective = loss
    else:
        return _recognised_loss(trial)
    floats = [at for at in range(len(subject.names)) if is_float(subject.inputs[at].dtype)]
    return gravest([_judged(trial, objective, at) for at in floats] or [Finding("skipped", "No input is a float.")])


def _ignores_heads(trial: OperatorRun) -> bool:
    other = OperatorRun(trial.subject, heads=trial.subject.head_gradients(variant=1))
    return all(map(np.array_equal, trial.gradient_values, other.gradient_values))


def _weighted_outputs(subject: Subject, loss: Objective | None) -> Objective:
    heads = subject.head_gradients()

    def terms(inputs: Arrays, outputs: Arrays) -> Arrays:
        return [
            *(head * output for head, output in zip(heads, outputs)),
            *(loss.terms(inputs, outputs) if loss else ()),
        ]

    return Objective(terms)


def _judged(trial: OperatorRun, objective: Objective, at: int) -> Finding:
    name, values, given = trial.subject.names[at], trial.subject.inputs[at], trial.gradients[at]
    if not given.values.any() and at and is_label(name, values):
        return Finding("skipped", f"{name!r} gets none.")
    slopes = _slopes(trial, objective, at)
    excess = slopes.excess()
    if not given.values.any():
        if slopes.is_flat:
            return Finding("ok", f"{name!r} gets none, and needs none.")
        # Zeros that were written may be meant to stop the gradient, and a later input may be a constant.
        is_forgotten = not at and not given.was_used
        detail = f"{name!r} gets no gradient, though the result depends on it."
        return Finding("failed" if is_forgotten else "warning", detail)
    if (excess <= 0).all():
        if not slopes.decided.any():
            return Finding("skipped", f"Rounding or kinks hide the slope of {name!r}. Try smaller or other inputs.")
        return Finding("ok", f"{name!r} matches at {np.count_nonzero(slopes.decided)} points.")
    if slopes.is_flat:
        detail = f"{name!r} gets a gradient where the result is flat. Only a straight-through estimator should."
        return Finding("warning", detail)
    if (factor := slopes.factor()) is not None:
        return Finding("failed", f"The gradient of {name!r} is {factor:.3g} times what finite differences give.")
    worst = int(excess.argmax())
    index = ", ".join(map(str, np.unravel_index(slopes.positions[worst], values.shape)))
    return Finding(
        "failed",
        f"The gradient of {name!r} is wrong at {np.count_nonzero(excess > 0)} of {excess.size} points. At [{index}] "
        f"backward gives {slopes.claimed[worst]:.4g}, and finite differences {slopes.measured[worst]:.4g}.",
    )


def _recognised_loss(trial: OperatorRun) -> Finding:
    """A loss's forward need not compute the loss, so a guess that does not fit proves nothing."""
    subject = trial.subject
    trained = [at for at, values in enumerate(trial.gradient_values) if values.any() and is_float(values.dtype)]
    for what, objective in _usual_losses(trial) if trained else ():
        factors = [_slopes(trial, objective, at).factor() or np.nan for at in trained]
        if np.allclose(factors, factors[0], rtol=0.01, atol=0):
            names = ", ".join(repr(subject.names[at]) for at in trained)
            detail = f"The gradient of {names} is {factors[0]:.3g} times that of {what}."
            return Finding("ok", detail) if factors[0] > 0 else Finding("warning", f"{detail} Training will raise it.")
    return Finding("skipped", "It is a loss, and forward does not show which. Pass loss=, a function that computes it.")


def _usual_losses(trial: OperatorRun) -> Iterator[tuple[str, Objective]]:
    yield "the sum of its outputs", Objective(lambda inputs, outputs: outputs)
    scores = trial.output_values[0]
    if len(trial.subject.names) < 2 or scores.ndim < 2:
        return
    label = trial.subject.inputs[1]
    for axis in dict.fromkeys((1, scores.ndim - 1)):
        if label.size * scores.shape[axis] == scores.size and np.allclose(scores.sum(axis), 1, atol=1e-3):
            classes: np.ndarray = np.indices(scores.shape, sparse=True)[axis]
            # A label that is no class, such as -1, picks nothing.
            picked: np.ndarray = classes == label.reshape(scores.sum(axis, keepdims=True).shape)
            yield "the summed cross-entropy", _cross_entropy(picked)


def _cross_entropy(picked: np.ndarray) -> Objective:
    return Objective(lambda inputs, outputs: [-np.log(outputs[0][picked]), np.ones(1)])


def _slopes(trial: OperatorRun, objective: Objective, at: int) -> Slopes:
    subject = trial.subject

    def terms(values: np.ndarray) -> np.ndarray:
        inputs = [*subject.inputs[:at], values, *subject.inputs[at + 1 :]]
        outputs: Arrays = ()
        if objective.needs_outputs:
            moved = OperatorRun(dataclasses.replace(subject, inputs=inputs), backward=False)
            # A step may leave the values that the operator accepts.
            outputs = [np.full(array.shape, np.nan) if moved.error else array for array in moved.output_values]
        return np.concatenate(
            [np.ravel(part) for part in objective.terms(_wide(inputs), _wide(outputs))], dtype=FLOAT64
        )

    # Even on float64 inputs, an operator may compute in float32.
    dtypes = [FLOAT32, *(spec.dtype for spec in subject.outputs if is_float(spec.dtype))]
    rounding = max(float(ml_dtypes.finfo(dtype).eps) for dtype in dtypes) if objective.needs_outputs else 1e-12
    return measure(terms, subject.inputs[at], trial.gradient_values[at], rounding, subject.seed)


def _wide(arrays: Arrays) -> list[np.ndarray]:
    return [array.astype(FLOAT64 if is_float(array.dtype) else array.dtype) for array in arrays]
