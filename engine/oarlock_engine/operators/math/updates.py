"""Optimizer steps as operators, for optimizers that users write. Each gives the new weight and updates its states."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from oarlock_engine.ir.arrays import FLOAT32, Array, DType, widened
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialDTypes
from oarlock_engine.operators.math.tables import define

Step = Callable[..., Sequence[Array]]
"""From the operator, `xp`, the weight, the gradient and the states, to the new weight and states."""


class Update(Operator):
    same_shape = True
    hints = ("lazy_update",)
    step: ClassVar[Step]

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        if "weight32" not in self.aux:
            return super().expected_dtypes(dtypes)
        return [dtypes[0], dtypes[0], *[FLOAT32] * len(self.aux)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return dtypes[:1]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        weight, grad, *states = inputs
        master = states.pop() if "weight32" in self.aux else None
        wide = [state.astype(widened(state.dtype), copy=False) for state in states]
        weight, *updated = self.step(call.xp, weight if master is None else master, grad, *wide)
        for state, value in zip(states, updated, strict=True):
            state[...] = value
        if master is not None:
            master[...] = weight
        return [weight]


def _clipped(xp: Any, values: Array, limit: float) -> Array:
    return xp.clip(values, -limit, limit) if limit >= 0 else values


def _decay_after_clipping(op: Any, xp: Any, weight: Array, grad: Array) -> Array:
    return _clipped(xp, op.rescale_grad * grad, op.clip_gradient) + op.wd * weight


def _decay_before_clipping(op: Any, xp: Any, weight: Array, grad: Array) -> Array:
    return _clipped(xp, op.rescale_grad * grad + op.wd * weight, op.clip_gradient)


def _average(old: Array, new: Array, keep: float) -> Array:
    return keep * old + (1 - keep) * new


def _sgd(op: Any, xp: Any, weight: Array, grad: Array) -> Arrays:
    return [weight - op.lr * _decay_after_clipping(op, xp, weight, grad)]


def _momentum(op: Any, xp: Any, weight: Array, grad: Array, mom: Array) -> Arrays:
    mom = op.momentum * mom - op.lr * _decay_after_clipping(op, xp, weight, grad)
    return [weight + mom, mom]


def _nesterov(op: Any, xp: Any, weight: Array, grad: Array, mom: Array) -> Arrays:
    descent = op.lr * _decay_after_clipping(op, xp, weight, grad)
    mom = op.momentum * mom - descent
    return [weight + op.momentum * mom - descent, mom]


def _sign(op: Any, xp: Any, weight: Array, grad: Array) -> Arrays:
    return [(1 - op.lr * op.wd) * weight - op.lr * xp.sign(grad)]


def _signum(op: Any, xp: Any, weight: Array, grad: Array, mom: Array) -> Arrays:
    mom = _average(mom, -_decay_after_clipping(op, xp, weight, grad), op.momentum)
    return [(1 - op.lr * op.wd_lh) * weight + op.lr * xp.sign(mom), mom]


def _adam(op: Any, xp: Any, weight: Array, grad: Array, mean: Array, var: Array) -> Arrays:
    grad = _decay_before_clipping(op, xp, weight, grad)
    mean, var = _average(mean, grad, op.beta1), _average(var, grad * grad, op.beta2)
    return [weight - op.lr * mean / (xp.sqrt(var) + op.epsilon), mean, var]


def _rmsprop(op: Any, xp: Any, weight: Array, grad: Array, n: Array) -> Arrays:
    grad = _decay_before_clipping(op, xp, weight, grad)
    n = _average(n, grad * grad, op.gamma1)
    return [_clipped(xp, weight - op.lr * grad / xp.sqrt(n + op.epsilon), op.clip_weights), n]


def _centred_rmsprop(op: Any, xp: Any, weight: Array, grad: Array, n: Array, g: Array, delta: Array) -> Arrays:
    grad = _decay_before_clipping(op, xp, weight, grad)
    n, g = _average(n, grad * grad, op.gamma1), _average(g, grad, op.gamma1)
    delta = op.gamma2 * delta - op.lr * grad / xp.sqrt(n - g * g + op.epsilon)
    return [_clipped(xp, weight + delta, op.clip_weights), n, g, delta]


def _ftrl(op: Any, xp: Any, weight: Array, grad: Array, z: Array, n: Array) -> Arrays:
    grad = _clipped(xp, op.rescale_grad * grad, op.clip_gradient)
    total = n + grad * grad
    z = z + grad - (xp.sqrt(total) - xp.sqrt(n)) * weight / op.lr
    return [(_clipped(xp, z, op.lamda1) - z) / ((op.beta + xp.sqrt(total)) / op.lr + op.wd), z, total]


def _ftml(op: Any, xp: Any, weight: Array, grad: Array, d: Array, v: Array, z: Array) -> Arrays:
    grad = _clipped(xp, op.rescale_grad * grad + op.wd * weight, op.clip_grad)
    v = _average(v, grad * grad, op.beta2)
    scale = (1 - op.beta1**op.t) / op.lr * (xp.sqrt(v / (1 - op.beta2**op.t)) + op.epsilon)
    z = _average(z, grad, op.beta1) - (scale - op.beta1 * d) * weight
    return [-z / scale, scale, v, z]


def _row(name: str, summary: str, step: Step, states: str, **attributes: Any) -> None:
    """`attributes` follow `lr`. Each is a float's default, or the type of one that is required."""
    aux = tuple(states.split())
    types = {"lr": float} | {key: value if isinstance(value, type) else float for key, value in attributes.items()}
    defaults = {key: value for key, value in attributes.items() if not isinstance(value, type)}
    define(
        Update, name, summary, inputs=("weight", "grad", *aux), aux=aux, step=step, __annotations__=types, **defaults
    )


_COMMON = {"wd": 0.0, "rescale_grad": 1.0, "clip_gradient": -1.0}

# fmt: off
for _prefix, _master, _end in (("", "", "."), ("mp_", "weight32", ", taken on a float32 copy of the weight.")):
    _row(f"{_prefix}sgd_update", f"A step of SGD{_end}", _sgd, _master, **_COMMON)
    _row(f"{_prefix}sgd_mom_update", f"A step with momentum{_end}", _momentum, f"mom {_master}",
         momentum=0.0, **_COMMON)
    _row(f"{_prefix}nag_mom_update", f"A step with Nesterov's momentum{_end}", _nesterov, f"mom {_master}",
         momentum=0.0, **_COMMON)
_row("signsgd_update", "A step against the gradient's sign.", _sign, "", **_COMMON)
_row("signum_update", "A step along the momentum's sign.", _signum, "mom", momentum=0.0, **_COMMON, wd_lh=0.0)
_row("adam_update", "A step of Adam. The caller puts the bias correction into `lr`.", _adam, "mean var",
     beta1=0.9, beta2=0.999, epsilon=1e-8, **_COMMON)
_row("rmsprop_update", "A step of RMSProp.", _rmsprop, "n", gamma1=0.95, epsilon=1e-8, **_COMMON, clip_weights=-1.0)
_row("rmspropalex_update", "A step of centred RMSProp, with momentum.", _centred_rmsprop, "n g delta",
     gamma1=0.95, gamma2=0.9, epsilon=1e-8, **_COMMON, clip_weights=-1.0)
_row("ftrl_update", "A step of Follow the Regularized Leader.", _ftrl, "z n", lamda1=0.01, beta=1.0, **_COMMON)
_row("ftml_update", "Step number `t` of Follow the Moving Leader.", _ftml, "d v z",
     beta1=0.6, beta2=0.999, epsilon=1e-8, t=int, wd=0.0, rescale_grad=1.0, clip_grad=-1.0)
# fmt: on
