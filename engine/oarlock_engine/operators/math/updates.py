"""Optimizer steps as operators, for optimizers that users write. Each gives the new weight and updates its states."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from oarlock_engine.ir.arrays import FLOAT32, Array, DType, MaybeArray, widened
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialDTypes, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.math import update_rules as rules
from oarlock_engine.operators.math.tables import define


class Update(Operator):
    same_shape = True
    rule: ClassVar[Callable[[Any], rules.Rule]]

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        if "weight32" not in self.aux:
            return super().expected_dtypes(dtypes)
        return [dtypes[0], dtypes[0], *[FLOAT32] * len(self.aux)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return dtypes[:1]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        op: Any = self
        return [step(call.xp, op.rule(), inputs, op.lr, op.wd, "weight32" in self.aux)]


def step(
    xp: Any, rule: rules.Rule, arrays: Arrays, lr: Any, wd: Any, has_master: bool, is_due: MaybeArray = None
) -> Array:
    """The new weight, from a weight, its gradient, its states and perhaps its master copy. These last are updated.

    Nothing changes if `is_due`, a flag on the device, is false.
    """
    weight, grad, *states = (array.astype(widened(array.dtype), copy=False) for array in arrays)
    weight = states.pop() if has_master else weight
    updated = rule(xp, weight, grad, states, lr, wd)
    if is_due is not None:
        updated = [xp.where(is_due, new, old) for new, old in zip(updated, (weight, *states))]
    for target, value in zip(arrays[2:], [*updated[1:], *updated[: int(has_master)]], strict=True):
        target[...] = value
    return updated[0]


def bound(limit: float) -> float:
    """A negative limit means none."""
    return limit if limit >= 0 else math.inf


def _rule(op: Any, formula: Callable[..., rules.Updated], **settings: Any) -> rules.Rule:
    clip = op.clip_grad if formula is rules.ftml else op.clip_gradient
    return rules.Rule(formula, len(op.aux), settings, op.rescale_grad, bound(clip), getattr(op, "t", 1))


def _sgd(op: Any) -> rules.Rule:
    return _rule(op, rules.sgd, momentum=getattr(op, "momentum", 0.0), nesterov="nag" in op.name)


def _sign(op: Any) -> rules.Rule:
    """MXNet's takes the sign of the gradient as it was given."""
    return rules.Rule(rules.signum, 0, {})


def _signum(op: Any) -> rules.Rule:
    return _rule(op, rules.signum, momentum=op.momentum, shrink=op.wd_lh)


def _adam(op: Any) -> rules.Rule:
    return _rule(op, rules.adam, beta1=op.beta1, beta2=op.beta2, epsilon=op.epsilon, corrects_bias=False)


def _adagrad(op: Any) -> rules.Rule:
    return _rule(op, rules.adagrad, epsilon=op.epsilon)


def _rmsprop(op: Any) -> rules.Rule:
    momentum, limit = getattr(op, "gamma2", 0.0), bound(op.clip_weights)
    return _rule(op, rules.rmsprop, decay=op.gamma1, momentum=momentum, epsilon=op.epsilon, bound=limit)


def _ftrl(op: Any) -> rules.Rule:
    return _rule(op, rules.ftrl, l1=bound(op.lamda1), beta=op.beta)


def _ftml(op: Any) -> rules.Rule:
    return _rule(op, rules.ftml, beta1=op.beta1, beta2=op.beta2, epsilon=op.epsilon)


def _row(name: str, summary: str, rule: Callable[[Any], rules.Rule], states: str, **attributes: Any) -> None:
    """`attributes` follow `lr`. Each is its default, or the type of one that is required."""
    aux = tuple(states.split())
    types = {"lr": float} | {
        key: value if isinstance(value, type) else type(value) for key, value in attributes.items()
    }
    defaults = {key: value for key, value in attributes.items() if not isinstance(value, type)}
    hints = () if "lazy_update" in attributes else ("lazy_update",)
    members = {"inputs": ("weight", "grad", *aux), "aux": aux, "rule": rule, "hints": hints}
    define(Update, name, summary, **members, __annotations__=types, **defaults)


_COMMON = {"wd": 0.0, "rescale_grad": 1.0, "clip_gradient": -1.0}

# fmt: off
for _prefix, _master, _end in (("", "", "."), ("mp_", "weight32", ", taken on a float32 copy of the weight.")):
    _row(f"{_prefix}sgd_update", f"A step of SGD{_end}", _sgd, _master, **_COMMON, lazy_update=True)
    _row(f"{_prefix}sgd_mom_update", f"A step with momentum{_end}", _sgd, f"mom {_master}",
         momentum=0.0, **_COMMON, lazy_update=True)
    _row(f"{_prefix}nag_mom_update", f"A step with Nesterov's momentum{_end}", _sgd, f"mom {_master}",
         momentum=0.0, **_COMMON)
_row("signsgd_update", "A step against the gradient's sign.", _sign, "", **_COMMON)
_row("signum_update", "A step along the momentum's sign.", _signum, "mom", momentum=0.0, **_COMMON, wd_lh=0.0)
_row("adam_update", "A step of Adam. The caller puts the bias correction into `lr`.", _adam, "mean var",
     beta1=0.9, beta2=0.999, epsilon=1e-8, **_COMMON, lazy_update=True)
_row("_sparse_adagrad_update", "A step of AdaGrad.", _adagrad, "history", epsilon=1e-7, **_COMMON)
_row("rmsprop_update", "A step of RMSProp.", _rmsprop, "n", gamma1=0.95, epsilon=1e-8, **_COMMON, clip_weights=-1.0)
_row("rmspropalex_update", "A step of centred RMSProp, with momentum.", _rmsprop, "n g delta",
     gamma1=0.95, gamma2=0.9, epsilon=1e-8, **_COMMON, clip_weights=-1.0)
_row("ftrl_update", "A step of Follow the Regularized Leader.", _ftrl, "z n", lamda1=0.01, beta=1.0, **_COMMON)
_row("ftml_update", "Step number `t` of Follow the Moving Leader.", _ftml, "d v z",
     beta1=0.6, beta2=0.999, epsilon=1e-8, t=int, wd=0.0, rescale_grad=1.0, clip_grad=-1.0)
# fmt: on


@register("_contrib_group_adagrad_update")
class GroupAdagradUpdate(Operator):
    """A step of AdaGrad on a matrix, with one rate for each row."""

    inputs = ("weight", "grad", "history")
    aux = ("history",)

    lr: float
    rescale_grad: float = 1.0
    clip_gradient: float = -1.0
    epsilon: float = 1e-5

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        if (weight := shapes[0]) is None:
            return shapes
        require_rank(weight, 2, name="weight")
        return [weight, weight, (weight[0],) if shapes[2] == (weight[0],) else (weight[0], 1)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return shapes[:1]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        rule, history = _rule(self, rules.group_adagrad, epsilon=self.epsilon), inputs[2]
        return [
            step(call.xp, rule, [*inputs[:2], history if history.ndim == 2 else history[:, None]], self.lr, 0, False)
        ]
