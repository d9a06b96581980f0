"""Optimizer steps whose inputs are more than one weight's arrays: several weights, or rates that are arrays too.

A weight's states lie among the other inputs here. So everything from the first state on counts as auxiliary, and of
those only the states are changed.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from oarlock_engine.ir.arrays import FLOAT32, DType, Shape, widened
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialDTypes, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.math import update_rules as rules
from oarlock_engine.operators.math.sums import total
from oarlock_engine.operators.math.tables import define
from oarlock_engine.operators.math.updates import bound, step
from oarlock_engine.support.errors import EngineError

Floats = tuple[float, ...]


class GroupedUpdate(Operator):
    """Its inputs are each weight's `group` in turn, and then the `shared` ones. It gives each new weight."""

    group: ClassVar[tuple[str, ...]]
    shared: ClassVar[tuple[str, ...]] = ()
    per_weight: ClassVar[tuple[str, ...]] = ()
    """Attributes with a value for each weight."""

    @property
    def weight_count(self) -> int:
        return getattr(self, "num_weights", getattr(self, "num_tensors", 1))

    def __post_init__(self) -> None:
        if self.weight_count < 1:
            raise EngineError(f"it needs at least one weight, not {self.weight_count}.")
        for name in self.per_weight:
            if len(values := getattr(self, name)) != self.weight_count:
                raise EngineError(f"{name} has {len(values)} value(s), but there are {self.weight_count} weight(s).")

    def input_names(self) -> Sequence[str]:
        if not self.variadic:
            return self.inputs
        return [*(f"{name}_{at}" for at in range(self.weight_count) for name in self.group), *self.shared]

    def aux_names(self) -> Sequence[str]:
        return self.input_names()[2:] if len(self.group) > 2 else ()

    def output_names(self) -> Sequence[str]:
        return [f"output{at}" for at in range(self.weight_count)] if self.weight_count > 1 else self.outputs

    def groups(self, items: Sequence[Any]) -> list[Sequence[Any]]:
        size = len(self.group)
        return [items[at * size : (at + 1) * size] for at in range(self.weight_count)]

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        own = [group[0] for group in self.groups(shapes) for _ in group]
        # A scalar may stand for one element.
        for name, shape in zip(self.shared, shapes[len(own) :]):
            wanted = 1 if name == "rescale_grad" else self.weight_count
            if shape is not None and math.prod(shape) != wanted:
                raise EngineError(f"{name} must have {wanted} element(s), but its shape is {shape}.")
        return [*own, *shapes[len(own) :]]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [group[0] for group in self.groups(shapes)]

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        own: list[DType | None] = []
        for weight, _, *states in self.groups(dtypes):
            own += [weight, weight, *[FLOAT32 if "weight32" in self.group else weight] * len(states)]
        return [*own, *dtypes[len(own) :]]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [group[0] for group in self.groups(dtypes)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        given = zip(self.shared, inputs[len(inputs) - len(self.shared) :])
        shared = {name: array.astype(widened(array.dtype)).ravel() for name, array in given}
        return [self.updated(call.xp, at, arrays, shared) for at, arrays in enumerate(self.groups(inputs))]

    def updated(self, xp: Any, at: int, arrays: Arrays, shared: dict[str, Any]) -> Any:
        raise NotImplementedError


class MultiSgd(GroupedUpdate):
    def updated(self: Any, xp: Any, at: int, arrays: Arrays, shared: dict[str, Any]) -> Any:
        settings = {"momentum": getattr(self, "momentum", 0.0)}
        rule = rules.Rule(rules.sgd, int("mom" in self.group), settings, self.rescale_grad, bound(self.clip_gradient))
        lrs, wds = shared.values() if shared else (self.lrs, self.wds)
        return step(xp, rule, arrays, lrs[at], wds[at], "weight32" in self.group)


class AdamWOp(GroupedUpdate):
    """Loss scaling skips a step by passing a `rescale_grad` of zero, infinity or NaN."""

    shared = ("rescale_grad",)

    def updated(self: Any, xp: Any, at: int, arrays: Arrays, shared: dict[str, Any]) -> Any:
        lr, wd, eta = (self.lrs[at], self.wds[at], self.etas[at]) if self.variadic else (self.lr, self.wd, self.eta)
        rescale = shared["rescale_grad"][0]
        settings = {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon, "eta": eta}
        rule = rules.Rule(rules.adamw, 2, settings, rescale, bound(self.clip_gradient))
        return step(xp, rule, arrays, lr, wd, "weight32" in self.group, xp.isfinite(rescale) & (rescale != 0))


def _lamb_rule(op: Any, formula: Any, number: int, **settings: Any) -> rules.Rule:
    settings |= {"beta1": op.beta1, "beta2": op.beta2, "epsilon": op.epsilon, "corrects_bias": op.bias_correction}
    return rules.Rule(formula, 2, settings, op.rescale_grad, bound(op.clip_gradient), number)


def _lamb_bounds(op: Any) -> tuple[float, float]:
    return max(op.lower_bound, 0), bound(op.upper_bound)


class MultiLamb(GroupedUpdate):
    def updated(self: Any, xp: Any, at: int, arrays: Arrays, shared: dict[str, Any]) -> Any:
        rule = _lamb_rule(self, rules.lamb, self.step_count[at], bounds=_lamb_bounds(self))
        return step(xp, rule, arrays, self.learning_rates[at], self.wds[at], "weight32" in self.group)


class LambDirection(GroupedUpdate):
    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return dtypes[-1:]

    def updated(self: Any, xp: Any, at: int, arrays: Arrays, shared: dict[str, Any]) -> Any:
        weight, grad, mean, square, *master = arrays
        rule = _lamb_rule(self, rules.lamb_direction, self.t)
        return step(xp, rule, [*(master or [weight]), grad, mean, square], 0, self.wd, False)


class LambStep(Operator):
    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        for name, shape in zip(("r1", "r2"), shapes[2:]):
            if shape is not None and math.prod(shape) != 1:
                raise EngineError(f"{name} must be one number, a norm, but its shape is {shape}.")
        return [shapes[0], shapes[0], *shapes[2:4], *[shapes[0]] * len(self.aux)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return shapes[:1]

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        return [dtypes[0], *[FLOAT32] * 4] if self.aux else super().expected_dtypes(dtypes)

    def forward(self: Any, call: Call, inputs: Arrays) -> Arrays:
        weight, direction, size, length, *master = inputs
        factor = rules.lamb_factor(call.xp, size.reshape(()), length.reshape(()), _lamb_bounds(self))
        weight = (master or [weight])[0] - self.lr * factor * direction
        for copy in master:
            copy[...] = weight
        return [weight]


def _row(family: type[Operator], name: str, summary: str, members: dict[str, Any], **attributes: Any) -> None:
    """Each of `attributes` is a default, or the type of one that is required."""
    defaults = {key: value for key, value in attributes.items() if isinstance(value, int | float)}
    types = attributes | {key: type(value) for key, value in defaults.items()}
    define(family, name, summary, **members, __annotations__=types, **defaults)


def _several(states: str, per_weight: str = "", **others: Any) -> dict[str, Any]:
    group = ("weight", "grad", *states.split())
    return {"variadic": True, "hints": ("num_args",), "group": group, "per_weight": tuple(per_weight.split())} | others


def _single(states: str, *shared: str) -> dict[str, Any]:
    group = ("weight", "grad", *states.split())
    return {"group": group, "inputs": group + shared, "output_names": Operator.output_names}


_SCALING = {"rescale_grad": 1.0, "clip_gradient": -1.0}
_BETAS = {"beta1": 0.9, "beta2": 0.999}
_BOUNDS = {"lower_bound": -1.0, "upper_bound": -1.0}

# fmt: off
for _mp, _master, _end in (("", "", "."), ("mp_", "weight32", ", taken on a float32 copy of the weight.")):
    for _kind, _mom, _momentum in (("sgd", "", {}), ("sgd_mom", "mom", {"momentum": 0.0})):
        _one = f"`{_mp}{_kind}_update` for each of `num_weights` weights"
        _row(MultiSgd, f"multi_{_mp}{_kind}_update", f"{_one}.", _several(f"{_mom} {_master}", "lrs wds"),
             lrs=Floats, wds=Floats, **_momentum, **_SCALING, num_weights=1)
        _row(MultiSgd, f"preloaded_multi_{_mp}{_kind}_update", f"{_one}. The last two inputs are the rates and decays.",
             _several(f"{_mom} {_master}", shared=("lrs", "wds")), **_momentum, **_SCALING, num_weights=1)
    _states = f"mean var {_master}"
    _row(AdamWOp, f"_{_mp}adamw_update", f"A step of AdamW, unless `rescale_grad` is zero or not finite{_end}",
         _single(_states, "rescale_grad"), lr=float, **_BETAS, epsilon=1e-8, wd=0.0, eta=float, clip_gradient=-1.0)
    _row(AdamWOp, f"_multi_{_mp}adamw_update", f"`_{_mp}adamw_update` for each of `num_weights` weights.",
         _several(_states, "lrs wds etas"),
         lrs=Floats, **_BETAS, epsilon=1e-8, wds=Floats, etas=Floats, clip_gradient=-1.0, num_weights=1)
    _row(LambDirection, f"{_mp}lamb_update_phase1", f"The direction of step number `t` of LAMB{_end}", _single(_states),
         **_BETAS, epsilon=1e-6, t=int, bias_correction=True, wd=float, **_SCALING)
    _row(LambStep, f"{_mp}lamb_update_phase2", f"A step along `g`, from the weight's norm `r1` and its own `r2`{_end}",
         {"inputs": ("weight", "g", "r1", "r2", *_master.split()), "aux": tuple(_master.split())}, lr=float, **_BOUNDS)
    _row(MultiLamb, f"_multi_{_mp}lamb_update", f"For each of `num_tensors` weights, a step of LAMB{_end}",
         _several(_states, "learning_rates wds step_count"), learning_rates=Floats, **_BETAS, epsilon=1e-6, wds=Floats,
         rescale_grad=1.0, **_BOUNDS, clip_gradient=-1.0, bias_correction=True, step_count=Shape, num_tensors=1)
# fmt: on


@register("multi_sum_sq")
class MultiSumSquares(Operator):
    """Each input's sum of squares, as float32."""

    num_arrays: int

    variadic = True
    hints = ("num_args",)

    def input_names(self) -> Sequence[str]:
        return [f"array_{at}" for at in range(self.num_arrays)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(self.num_arrays,)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [FLOAT32]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.concatenate([total((array * array).reshape(1, array.size), 1) for array in inputs])]


@register("multi_lars")
class MultiLars(Operator):
    """The learning rates of LARS, from each weight's and each gradient's sum of squares."""

    inputs = ("lrs", "weights_sum_sq", "grads_sum_sq", "wds")
    same_shape = True

    eta: float
    eps: float
    rescale_grad: float = 1.0

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (lrs, weights, grads, wds) = call.xp, inputs
        size, slope = xp.sqrt(weights), abs(self.rescale_grad) * xp.sqrt(grads)
        return [lrs * rules.lars_factor(xp, size, slope, wds, self.eta, self.eps)]
