"""The functions of `nd.contrib` and `sym.contrib` that are a few operators, or put one's arguments in order."""

import math
from collections.abc import Sequence
from typing import Any

from oarlock_mx._calling import Apply


class Composed:
    def __init__(self, apply: Apply, kind: type) -> None:
        """`apply` calls an operator on values of `kind`."""
        self._apply, self._kind = apply, kind

    def BatchNormWithReLU(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """`relu` of `BatchNorm`, with the arguments of that. A bound graph runs the two as one kernel."""
        result = self._apply("BatchNorm", args, kwargs)
        normalized, *statistics = result if str(kwargs.get("output_mean_var")) in ("True", "1") else [result]
        named = {"name": f"{kwargs['name']}_relu"} if kwargs.get("name") else {}
        rectified = self._apply("relu", [normalized], named | ({} if out is None else {"out": out}))
        return [rectified, *statistics] if statistics else rectified

    def adamw_update(
        self,
        weight: Any,
        grad: Any,
        mean: Any,
        var: Any,
        rescale_grad: Any,
        lr: float,
        eta: float,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        wd: float = 0,
        clip_gradient: float = -1,
        out: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """A step of AdamW, which is skipped if `rescale_grad`, a number or an array, is zero or not finite."""
        kwargs |= {"lr": lr, "eta": eta, "beta1": beta1, "beta2": beta2, "epsilon": epsilon, "wd": wd}
        kwargs |= {"clip_gradient": clip_gradient, "name": name}
        arrays = [weight, grad, mean, var]
        return self._adamw("_adamw_update", arrays, rescale_grad, out, kwargs)

    def mp_adamw_update(
        self,
        weight: Any,
        grad: Any,
        mean: Any,
        var: Any,
        weight32: Any,
        rescale_grad: Any,
        lr: float,
        eta: float,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        wd: float = 0,
        clip_gradient: float = -1,
        out: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """`adamw_update`, taken on a float32 copy of the weight."""
        kwargs |= {"lr": lr, "eta": eta, "beta1": beta1, "beta2": beta2, "epsilon": epsilon, "wd": wd}
        kwargs |= {"clip_gradient": clip_gradient, "name": name}
        arrays = [weight, grad, mean, var, weight32]
        return self._adamw("_mp_adamw_update", arrays, rescale_grad, out, kwargs)

    def multi_adamw_update(
        self,
        weights: Sequence[Any],
        grads: Sequence[Any],
        mean: Sequence[Any],
        var: Sequence[Any],
        rescale_grad: Any,
        lrs: Any,
        wds: Any,
        etas: Any,
        out: Any = None,
        name: str | None = None,
        size: int = 0,
        **kwargs: Any,
    ) -> Any:
        """`adamw_update` for each of the weights."""
        kwargs |= {"lrs": lrs, "wds": wds, "etas": etas, "name": name, "num_weights": size or len(weights)}
        return self._adamw("_multi_adamw_update", _by_weight(weights, grads, mean, var), rescale_grad, out, kwargs)

    def multi_mp_adamw_update(
        self,
        weights: Sequence[Any],
        grads: Sequence[Any],
        mean: Sequence[Any],
        var: Sequence[Any],
        weights32: Sequence[Any],
        rescale_grad: Any,
        lrs: Any,
        wds: Any,
        etas: Any,
        out: Any = None,
        name: str | None = None,
        size: int = 0,
        **kwargs: Any,
    ) -> Any:
        """`mp_adamw_update` for each of the weights."""
        kwargs |= {"lrs": lrs, "wds": wds, "etas": etas, "name": name, "num_weights": size or len(weights)}
        arrays = _by_weight(weights, grads, mean, var, weights32)
        return self._adamw("_multi_mp_adamw_update", arrays, rescale_grad, out, kwargs)

    def multi_lamb_update(
        self,
        weights: Sequence[Any],
        grads: Sequence[Any],
        mean: Sequence[Any],
        var: Sequence[Any],
        step_count: Any,
        lrs: Any,
        wds: Any,
        out: Any = None,
        num_tensors: int = 0,
        **kwargs: Any,
    ) -> Any:
        """A step of LAMB for each of the weights."""
        kwargs |= {
            "step_count": step_count,
            "learning_rates": lrs,
            "wds": wds,
            "num_tensors": num_tensors or len(weights),
        }
        return self._apply("_multi_lamb_update", _by_weight(weights, grads, mean, var), kwargs | {"out": out})

    def multi_mp_lamb_update(
        self,
        weights: Sequence[Any],
        grads: Sequence[Any],
        mean: Sequence[Any],
        var: Sequence[Any],
        weights32: Sequence[Any],
        step_count: Any,
        lrs: Any,
        wds: Any,
        out: Any = None,
        num_tensors: int = 0,
        **kwargs: Any,
    ) -> Any:
        """`multi_lamb_update`, taken on float32 copies of the weights."""
        kwargs |= {
            "step_count": step_count,
            "learning_rates": lrs,
            "wds": wds,
            "num_tensors": num_tensors or len(weights),
        }
        arrays = _by_weight(weights, grads, mean, var, weights32)
        return self._apply("_multi_mp_lamb_update", arrays, kwargs | {"out": out})

    def rand_zipfian(self, true_classes: Any, num_sampled: int, range_max: int, ctx: Any = None) -> tuple[Any, ...]:
        """Classes drawn with replacement, and how often each true class and each drawn one is expected among them.

        The class c has the probability log((c + 2) / (c + 1)) / log(`range_max` + 1).
        """
        span, place = math.log(range_max + 1), {} if ctx is None else {"ctx": ctx}
        draws = self._apply("_random_uniform", [], dict(high=span, shape=num_sampled, dtype="float64", **place))
        classes = draws.expm1().astype("int64") % range_max

        def expected(chosen: Any) -> Any:
            return (1 / (chosen.astype("float64") + 1)).log1p() * (num_sampled / span)

        return classes, expected(self._beside(classes, true_classes)), expected(classes)

    def _beside(self, anchor: Any, value: Any) -> Any:
        """`value`, which may be a number, on the context of `anchor`. Symbols have none."""
        place = {"ctx": anchor.context} if hasattr(self._kind, "context") else {}
        if not isinstance(value, self._kind):
            return self._apply("_full", [], {"shape": (1,), "value": value} | place)
        return getattr(value, "as_in_context")(anchor.context) if place else value  # noqa: B009

    def _adamw(self, name: str, arrays: list[Any], rescale_grad: Any, out: Any, attributes: dict[str, Any]) -> Any:
        inputs = [*arrays, self._beside(arrays[0], rescale_grad)]
        return self._apply(name, inputs, attributes | ({} if out is None else {"out": out}))


def _by_weight(*lists: Sequence[Any]) -> list[Any]:
    if len(lengths := {len(each) for each in lists}) > 1:
        raise ValueError(f"The lists of weights, gradients and states must have one length, not {sorted(lengths)}.")
    return [array for group in zip(*lists) for array in group]
