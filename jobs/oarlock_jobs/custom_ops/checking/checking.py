"""`check_op` itself, which runs the checks in an order in which each can rely on those before it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Spec
from oarlock_engine.ir.attributes import attribute_text
from oarlock_engine.ir.graph import blaming
from oarlock_engine.ir.rules import output_specs
from oarlock_jobs.custom_ops.checking import conduct, gradients
from oarlock_jobs.custom_ops.checking.inputs import Given, filled, given_inputs, input_specs
from oarlock_jobs.custom_ops.checking.report import Finding, OpReport
from oarlock_jobs.custom_ops.checking.trial import OperatorRun, Subject, described
from oarlock_jobs.custom_ops.functions.decorator import FunctionOp
from oarlock_jobs.custom_ops.functions.probing import InputChanged, ProbeFailed
from oarlock_mx._custom import PROPERTIES, Custom
from oarlock_mx._legacy import restore_removed_names
from oarlock_mx.base import MXNetError
from oarlock_mx.operator import CustomOpProp

_CHECKS = ("runs", "shapes", "dtypes", "finite", "written", "inputs", "reads", "gradient", "grad_req", "device")
_FOUND_BY_PROBING: dict[type, str] = {ProbeFailed: "runs", InputChanged: "inputs"}


def check_op(
    op: str | type[CustomOpProp] | FunctionOp,
    inputs: Any,
    attributes: Mapping[str, Any] | None = None,
    *,
    loss: Callable[..., Any] | None = None,
    seed: int = 0,
    quiet: bool = False,
) -> OpReport:
    """Try a custom operator on the host, print what to fix, and return a report that is true if nothing failed.

    `op` is a registered name, a `CustomOpProp` subclass, or a function under `custom_op`. `inputs` is a list, or a dict
    by name, of arrays, or of tuples that are the shapes of arrays to make up. Inputs whose shapes follow from the
    others may be left out.

    `loss` is for an operator that makes its gradient from nothing. It takes, by name, whichever it needs of the inputs
    and `output`, as NumPy arrays, and of the attributes. It returns the loss, or terms that add up to it.
    """
    # Workers restore these for good. This process is the user's, so it gets them only for a while.
    with restore_removed_names(), np.errstate(all="ignore"):
        node = _node(op, attributes or {})
        given = given_inputs(node, inputs)
        found = _findings(node, given, loss, attributes or {}, seed)
    shapes = {name: getattr(item, "shape", item) for name, item in zip(node.input_names(), given) if item is not None}
    title = f"{node.op_type}({', '.join(f'{name}={shape}' for name, shape in shapes.items())})"
    report = OpReport(title, {name: found.get(name, Finding("skipped")) for name in _CHECKS})
    if not quiet:
        print(report)
    return report


def _node(op: Any, attributes: Mapping[str, Any]) -> Custom:
    op = PROPERTIES.get(op, op) if isinstance(op, str) else op
    if isinstance(op, str):
        raise ValueError(f"No operator is registered as {op!r}. Registered: {', '.join(PROPERTIES) or 'none'}.")
    if isinstance(op, FunctionOp):
        prop_class, texts = op._prop_class, op._texts(attributes)
    elif isinstance(op, type) and issubclass(op, CustomOpProp):
        prop_class, texts = op, {name: attribute_text(value) for name, value in attributes.items()}
    else:
        raise TypeError(f"check_op takes a registered name, a CustomOpProp subclass or a custom_op, not {op!r}.")
    name = next((name for name, known in PROPERTIES.items() if known is prop_class), prop_class.__name__)
    node = Custom(op_type=name, arguments=tuple(texts.items()), prop_class=prop_class)
    with blaming(node.title):
        node.input_names()
    return node


def _findings(
    op: Custom, given: Sequence[Given], loss: Callable[..., Any] | None, attributes: Mapping[str, Any], seed: int
) -> dict[str, Finding]:
    try:
        specs = input_specs(op, given)
        outputs = output_specs(op, specs)
    except MXNetError as error:
        rule = "dtypes" if "infer_type" in str(error) else "shapes"
        return {_FOUND_BY_PROBING.get(type(error), rule): Finding("failed", described(error))}
    trial = _first_trial(op, given, specs, outputs, seed)
    shapes = conduct.shapes(trial)
    if trial.error:
        if shapes.status == "failed":
            return {"shapes": shapes}
        # A wrong dtype that forward got away with may be why backward failed.
        cause = {"dtypes": conduct.dtypes(trial)} if trial.phase == "backward" else {}
        return {"runs": Finding("failed", trial.complaint())} | cause
    found = {"runs": Finding("ok"), "shapes": shapes}
    for check in (conduct.dtypes, conduct.finite, conduct.written, conduct.inputs, conduct.reads, conduct.device):
        found[check.__name__] = check(trial)
    if all(found[name].status != "failed" for name in ("shapes", "dtypes", "finite", "written")):
        values = op._prop.attributes if trial.subject.is_function else attributes
        objective = gradients.stated_loss(trial.subject, loss, values) if loss else None
        found |= {"gradient": gradients.gradient(trial, objective), "grad_req": conduct.grad_req(trial)}
    return found


def _first_trial(
    op: Custom, given: Sequence[Given], specs: Sequence[Spec], outputs: Sequence[Spec], seed: int
) -> OperatorRun:
    """If made-up values of either sign do not suit the operator, positive ones may."""
    trials = []
    for positive in (False, True):
        trials.append(OperatorRun(Subject(op, filled(op, given, specs, seed, positive), outputs, seed)))
        if not trials[-1].error and conduct.finite(trials[-1]).status == "ok":
            return trials[-1]
    return trials[0]
