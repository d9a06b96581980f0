"""The checks of how an operator treats the arrays that it is given."""

from collections.abc import Iterator

import numpy as np

from oarlock_engine.ir.arrays import Spec, is_float
from oarlock_jobs.custom_ops.checking import pretend_gpu
from oarlock_jobs.custom_ops.checking.report import Finding, gravest
from oarlock_jobs.custom_ops.checking.trial import OperatorRun, WatchedArray, mark
from oarlock_jobs.custom_ops.functions.results import WrongShape
from oarlock_mx.context import gpu


def shapes(trial: OperatorRun) -> Finding:
    findings = [Finding("failed", trial.complaint())] if isinstance(trial.error, WrongShape) else []
    for name, array in _outputs(trial):
        for source in array.assigned:
            # Assignment broadcasts, which hides a wrong declaration.
            if source.size != array.size or not _broadcasts(source, array):
                detail = f"{name!r} is declared {array.shape}, but forward assigns {source.shape}. Correct infer_shape."
                findings.append(Finding("failed", detail))
    for name, array in zip(trial.subject.names, trial.gradients):
        for source in array.assigned:
            if not _broadcasts(source, array):
                detail = f"{name!r} has shape {array.shape}, but backward assigns it a gradient of {source.shape}."
                findings.append(Finding("failed", detail))
    return gravest(findings, ", ".join(f"{name} {array.shape}" for name, array in _outputs(trial)))


def dtypes(trial: OperatorRun) -> Finding:
    rule, findings = "dtypes=" if trial.subject.is_function else "infer_type", []
    for name, array in _outputs(trial):
        declared = array.values.dtype
        for source in array.assigned:
            cast = source.astype(declared)
            said = f"{name!r} is declared {declared}, but forward gives {source.dtype}"
            rounds = is_float(declared) and is_float(source.dtype)
            if (np.isfinite(source) & ~np.isfinite(cast)).any() if rounds else (cast != source).any():
                findings.append(Finding("failed", f"{said} values that it cannot hold. Declare that in {rule}."))
            elif rounds and source.dtype.itemsize < declared.itemsize:
                findings.append(Finding("warning", f"{said}, so precision is lost. mx.nd.array needs dtype= too."))
    return gravest(findings, ", ".join(f"{name} {array.values.dtype}" for name, array in _outputs(trial)))


def finite(trial: OperatorRun) -> Finding:
    gradients = [(f"The gradient of {name!r}", array) for name, array in zip(trial.subject.names, trial.gradients)]
    return gravest(
        Finding("failed", f"{what} has {count} NaN or infinite value(s) of {array.size}, on these inputs.")
        for what, array in [(repr(name), array) for name, array in _outputs(trial)] + gradients
        if (count := np.count_nonzero(~np.isfinite(array.values)))
    )


def written(trial: OperatorRun) -> Finding:
    if trial.replaced:
        advice = "Use self.assign, or write into it with [:]."
        return gravest(Finding("failed", f"{place} = ... only changes the list. {advice}") for place in trial.replaced)
    findings = []
    for name, array, left in _unwritten(trial, OperatorRun(trial.subject, backward=False, marks_outputs=True)):
        if not array.was_used:
            findings.append(Finding("failed", f"forward never writes {name!r}. Fill it with self.assign."))
        else:
            detail = f"forward leaves {left} of the {array.size} values of {name!r} unwritten, or adds to them."
            findings.append(Finding("warning", f"{detail} They start as zeros here, but not under MXNet."))
    if not findings:
        inference = OperatorRun(trial.subject, backward=False, is_train=False)
        if inference.error:
            return Finding("warning", f"With is_train=False, {inference.complaint()}")
        findings = [
            Finding("warning", f"With is_train=False, forward never writes {name!r}.")
            for name, array in _outputs(inference)
            if not array.was_used
        ]
    return gravest(findings)


def inputs(trial: OperatorRun) -> Finding:
    return gravest(
        Finding("failed", f"{phase} changes its input {name!r}, which other nodes read. Edit a copy.")
        for name, phase in trial.overwritten.items()
    )


def reads(trial: OperatorRun) -> Finding:
    findings, declared = [], dict(zip(trial.offered, trial.subject.op.declared_reads()))
    for group, arrays in trial.offered.items():
        for at, array in enumerate(arrays):
            if not array.was_used or at in declared[group]:
                continue
            said = f"backward reads {group}[{at}], which it does not declare."
            if group == "out_grad" and not declared[group]:
                advice = "Pass need_top_grad=True, and list it in declare_backward_dependency if there is one."
                findings.append(Finding("failed", f"{said} {advice}"))
            else:
                findings.append(Finding("warning", f"{said} MXNet needs it in declare_backward_dependency."))
    return gravest(findings)


def grad_req(trial: OperatorRun) -> Finding:
    if not is_repeatable(trial):
        return Finding("skipped", UNREPEATABLE)
    # Of the gradient's own size, so that neither is lost in the rounding of the other.
    starts = [np.full_like(values, np.abs(values).max() or 1) for values in trial.gradient_values]
    added = OperatorRun(trial.subject, adds_to=starts)
    if added.error:
        return Finding("warning", f'With req "add", which only MXNet passes, {added.complaint()}')
    wrong = [
        name
        for name, start, alone, total in zip(trial.subject.names, starts, trial.gradient_values, added.gradient_values)
        if is_float(start.dtype) and not np.allclose(total - start, alone, rtol=0, atol=0.01 * float(start.max()))
    ]
    if not wrong:
        return Finding("ok")
    return Finding(
        "warning",
        f'With req "add", backward does not add to the gradient of {", ".join(map(repr, wrong))}. Oarlock does the '
        "adding itself, but MXNet does not: use self.assign(in_grad[i], req[i], ...).",
    )


def device(trial: OperatorRun) -> Finding:
    with pretend_gpu.installed() as pretended:
        on_gpu = OperatorRun(trial.subject, context=gpu())
    error = on_gpu.error
    if isinstance(error, ImportError | pretend_gpu.NeedsCuPy):
        return Finding("skipped", f"Its GPU code needs a real GPU: {on_gpu.complaint()}")
    if error:
        mixes_contexts = "its inputs are on" in str(error)
        advice = " Make arrays with ctx=in_data[0].context, or with no ctx." if mixes_contexts else ""
        return Finding("failed", f"On a GPU, {on_gpu.complaint()}{advice}")
    if pretended.unseeded:
        return Finding("warning", "On a GPU, a job does not seed xp.random. Use xp.asarray(np.random...) instead.")
    copies = pretended.host_copies
    return Finding("ok", f"On a GPU, each step waits for {copies} copy(s) to the host." if copies else "")


UNREPEATABLE = "Two runs differ. Draw random numbers from np.random, random or mx.random, which are seeded."


def is_repeatable(trial: OperatorRun) -> bool:
    again = OperatorRun(trial.subject)
    pairs = zip(trial.output_values + trial.gradient_values, again.output_values + again.gradient_values)
    return all(np.allclose(first, second, rtol=1e-5, atol=1e-7) for first, second in pairs)


def _outputs(trial: OperatorRun) -> list[tuple[str, WatchedArray]]:
    return list(zip(trial.subject.op.output_names(), trial.outputs))


def _unwritten(trial: OperatorRun, marked: OperatorRun) -> Iterator[tuple[str, WatchedArray, int]]:
    for (name, array), other in zip(_outputs(trial), marked.output_values):
        if is_float(other.dtype):
            left = np.isnan(other) & ~np.isnan(array.values)
        else:
            left = (other == np.array(mark(Spec.of(other))).astype(other.dtype)) & (array.values == 0)
        if left.any() and not marked.error:
            yield name, array, int(left.sum())


def _broadcasts(source: np.ndarray, target: WatchedArray) -> bool:
    lengths = zip(reversed(source.shape), (*reversed(target.shape), *[1] * source.ndim))
    return all(length in (1, room) for length, room in lengths)
