"""`mx.init`: the first values of parameters. Random ones are drawn on the host, so every device gets the same."""

import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from oarlock_engine.ir import keys
from oarlock_engine.ir.arrays import Shape
from oarlock_engine.runtime import randomness
from oarlock_mx._fused_layout import FusedLayout
from oarlock_mx._registry import Registry
from oarlock_mx.base import MXNetError
from oarlock_mx.ndarray.creation import load
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.registry import get_alias_func

__all__ = [
    "Bilinear",
    "Constant",
    "FusedRNN",
    "InitDesc",
    "Initializer",
    "LSTMBias",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "alias",
    "create",
    "register",
]

_HOOK_OF_SUFFIX = {
    "weight": "_init_weight",
    "bias": "_init_bias",
    "gamma": "_init_gamma",
    "beta": "_init_beta",
    "min": "_init_zero",
    "max": "_init_one",
}
_HOOK_OF_STATISTIC = {
    "moving_mean": "_init_zero",
    "moving_var": "_init_one",
    "moving_inv_var": "_init_zero",
    "moving_avg": "_init_zero",
}


class InitDesc(str):
    """A parameter's name, with its variable's attributes and the initializer of the whole model."""

    attrs: Mapping[str, str]
    global_init: Any

    def __new__(cls, name: str, attrs: Mapping[str, str] | None = None, global_init: Any = None) -> Self:
        desc = super().__new__(cls, name)
        desc.attrs, desc.global_init = attrs or {}, global_init
        return desc


class Initializer:
    """Fills a parameter in place, with the `_init_*` method that the end of its name selects.

    Subclasses define `_init_weight`, and pass their arguments to this constructor for `dumps`. A variable that has an
    initializer of its own is filled by that one's `_init_weight`, whatever its name.
    """

    # Some subclasses never call this constructor.
    _kwargs: Mapping[str, Any] = {}
    _verbose = False
    _print_func: Callable[[NDArray], Any] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def set_verbosity(self, verbose: bool = False, print_func: Callable[[NDArray], Any] | None = None) -> Self:
        """Log `print_func` of each array that is filled: by default, its root mean square."""
        self._verbose, self._print_func = verbose, print_func
        return self

    def __eq__(self, other: object) -> bool:
        """Two of one class are equal if their settings are."""
        if self is other or type(self) is not type(other):
            return self is other
        return _same(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def dumps(self) -> str:
        """JSON from which `create` builds the same initializer."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=lambda value: _listed(self, value))

    def __call__(self, desc: str, arr: NDArray) -> None:
        if not isinstance(desc, str):
            raise TypeError(f"An initializer takes a name and then an array, but got {type(desc).__name__} first.")
        if isinstance(desc, InitDesc):
            if desc.global_init is None:
                desc.global_init = self
            own = desc.attrs.get("__init__")
            fill = self._filler_of(create(own)) if own else getattr(self, _hook_for(desc, _HOOK_OF_SUFFIX))
        else:
            fill = getattr(self, _hook_for_plain_name(desc))
        fill(desc, arr)
        if self._verbose:
            logging.info("Initialized %s: %s", desc, (self._print_func or _root_mean_square)(arr))

    def _filler_of(self, own: "Initializer") -> Callable[[Any, NDArray], None]:
        """A variable's own initializer fills it as a weight, unless all that it defines is `__call__`."""
        kind = type(own)
        if own is self or kind._init_weight is not Initializer._init_weight or kind.__call__ is Initializer.__call__:
            return own._init_weight
        return lambda desc, arr: own(InitDesc(desc, global_init=desc.global_init), arr)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight(name, arr) to fill {name!r}.")

    def _init_zero(self, name: str, arr: NDArray) -> None:
        arr[:] = 0

    def _init_one(self, name: str, arr: NDArray) -> None:
        arr[:] = 1

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_bilinear(self, name: str, arr: NDArray) -> None:
        if len(arr.shape) != 4:
            raise ValueError(f"A bilinear kernel has 4 axes, but {name!r} has shape {arr.shape}.")
        height, width = arr.shape[2:]
        scale = (width + 1) // 2
        peak = scale - (1 if scale % 2 else 0.5)
        rows, columns = (1 - np.abs(np.arange(length) - peak) / scale for length in (height, width))
        arr[:] = np.outer(rows, columns)

    def _init_loc_bias(self, name: str, arr: NDArray) -> None:
        """The affine transform that leaves an image as it is."""
        if arr.shape != (6,):
            raise ValueError(f"An affine transform has 6 values, but {name!r} has shape {arr.shape}.")
        arr[:] = np.eye(2, 3).reshape(-1)

    def _init_default(self, name: str, arr: NDArray) -> None:
        hook = _hook_for(name, _HOOK_OF_STATISTIC)
        if hook == "_init_default":
            raise ValueError(
                f"{type(self).__name__} cannot tell how to fill {name!r}. End the name with weight, bias, gamma or "
                f"beta, or make the variable with init=. If it is an input, list it among the data or label names."
            )
        getattr(self, hook)(name, arr)


def _hook_for(name: str, hook_of_suffix: Mapping[str, str]) -> str:
    return next((hook for suffix, hook in hook_of_suffix.items() if name.endswith(suffix)), "_init_default")


def _hook_for_plain_name(name: str) -> str:
    """Programs from before InitDesc also chose by the start of a name."""
    if name.startswith("upsampling"):
        return "_init_bilinear"
    transformer = {"weight": "_init_zero", "bias": "_init_loc_bias"} if name.startswith("stn_loc") else {}
    return _hook_for(name, _HOOK_OF_SUFFIX | _HOOK_OF_STATISTIC | transformer)


def _listed(initializer: Initializer, value: Any) -> Any:
    if not isinstance(value, NDArray | np.ndarray | np.generic):
        raise TypeError(f"{type(initializer).__name__} has an argument that JSON cannot hold: {value!r}.")
    return np.asarray(value).tolist()


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    return np.array_equal(one, other)


def _root_mean_square(arr: NDArray) -> float:
    return math.sqrt(np.square(np.asarray(arr, np.float64)).mean())


def _next_key() -> np.ndarray:
    return np.array([randomness.current_stream().next_key()], np.uint64)


def _uniform(shape: Shape, bound: float) -> np.ndarray:
    return (2 * keys.uniform(np, _next_key(), shape) - 1) * bound


def _normal(shape: Shape, sigma: float) -> np.ndarray:
    return keys.normal(np, _next_key(), shape) * sigma


def _chosen(option: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"There is no {option} {value!r}; use one of {', '.join(choices)}.")
    return value


_registry = Registry("initializer", Initializer)


def register(klass: Any) -> Any:
    """A class decorator that lets `create`, and so a variable's `init=`, find a subclass by its name."""
    return _registry.register(klass)


alias = get_alias_func(Initializer, "initializer")


def create(initializer: Any, *args: Any, **kwargs: Any) -> Initializer:
    """An initializer from its name and arguments, or from what `dumps` gave."""
    return _registry.create(initializer, *args, **kwargs)


class Zero(Initializer):
    """Weights of 0."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_zero


class One(Initializer):
    """Weights of 1."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_one


_registry.register(Zero, "zeros")
_registry.register(One, "ones")


@register
class Constant(Initializer):
    """Weights of `value`: a number, or an array that broadcasts to their shape."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def dumps(self) -> str:
        """As in MXNet, `_kwargs` holds the value as lists from then on, so that programs can write it too."""
        text = super().dumps()
        self._kwargs = json.loads(text)[1]
        return text

    def _init_weight(self, name: str, arr: NDArray) -> None:
        try:
            arr[:] = self.value
        except MXNetError:
            shape = np.shape(self.value)
            raise ValueError(f"A constant of shape {shape} cannot fill {name!r}, of shape {arr.shape}.") from None


@register
class Uniform(Initializer):
    """Weights drawn evenly between `-scale` and `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = _uniform(arr.shape, self.scale)


@register
class Normal(Initializer):
    """Normally distributed weights, with mean 0 and standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = _normal(arr.shape, self.sigma)


@register
class Orthogonal(Initializer):
    """Weights that, as a matrix with a row for each output, have `scale` for every singular value."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale = scale
        self.rand_type = _chosen("rand_type", rand_type, "uniform", "normal")

    def _init_weight(self, name: str, arr: NDArray) -> None:
        outputs, inputs = arr.shape[0], math.prod(arr.shape[1:])
        draw = _uniform if self.rand_type == "uniform" else _normal
        basis, triangle = np.linalg.qr(draw((max(outputs, inputs), min(outputs, inputs)), 1).astype(np.float64))
        # With these signs the factorisation is unique, so the result does not depend on the LAPACK in use.
        basis *= np.copysign(self.scale, np.diagonal(triangle))
        arr[:] = (basis if outputs >= inputs else basis.T).reshape(arr.shape)


@register
class Xavier(Initializer):
    """Weights with `sqrt(magnitude / fan)` as their bound ("uniform") or standard deviation ("gaussian").

    The fan is the number of connections into a unit ("in"), out of one ("out"), or the mean of the two ("avg").
    """

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type = _chosen("rnd_type", rnd_type, "uniform", "gaussian")
        self.factor_type = _chosen("factor_type", factor_type, "avg", "in", "out")
        self.magnitude = float(magnitude)
        if self.magnitude < 0:
            raise ValueError(f"magnitude cannot be negative, and it is {magnitude}.")

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if len(arr.shape) < 2:
            raise ValueError(
                f"{type(self).__name__} needs an axis of outputs and one of inputs, but {name!r} has shape "
                f"{arr.shape}. Give that variable an init= of its own."
            )
        outputs, inputs, *kernel = arr.shape
        fan = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type] * math.prod(kernel)
        draw = _uniform if self.rnd_type == "uniform" else _normal
        arr[:] = draw(arr.shape, math.sqrt(self.magnitude / fan))


@register
class MSRAPrelu(Xavier):
    """Gaussian weights of variance `2 / (1 + slope ** 2) / fan`, for rectifiers with that negative slope."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """The kernel with which a deconvolution enlarges an image by bilinear interpolation."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_bilinear


@register
class LSTMBias(Initializer):
    """For the `init=` of an LSTM's bias: `forget_bias` for the second of the four gates, and 0 for the others."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        units = arr.shape[0] // 4
        arr[:] = 0
        arr[units : 2 * units] = self.forget_bias


@register
class FusedRNN(Initializer):
    """For the flat parameter of a fused RNN: each gate's part is filled by `init`, or by the model's initializer."""

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init = None if init is None else create(init)
        sizes = {"num_hidden": num_hidden, "num_layers": num_layers, "mode": mode, "bidirectional": bidirectional}
        super().__init__(init=self._init and self._init.dumps(), **sizes, forget_bias=forget_bias)
        self._layout, self._forget_bias = FusedLayout(num_hidden, num_layers, mode, bidirectional), forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        fill = self._init or getattr(name, "global_init", None)
        if fill is None or isinstance(fill, FusedRNN):
            raise ValueError(f"FusedRNN needs init= to fill {name!r}, since the model has no other initializer.")
        for part, view in self._layout.views(arr).items():
            if part.endswith("_f_bias"):
                view[:] = self._forget_bias
            else:
                fill(InitDesc(part, global_init=fill), view)


class Load:
    """Values by name from a dict or a `.params` file. `default_init` fills the parameters that it lacks."""

    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        arrays = load(param) if isinstance(param, str | os.PathLike) else param
        if not isinstance(arrays, Mapping):
            raise TypeError(f"Load needs arrays by name, in a dict or a file, but got {type(arrays).__name__}.")
        self.param = {re.sub("^(arg|aux):", "", name): array for name, array in arrays.items()}
        self.default_init = default_init
        self.verbose = verbose

    def __call__(self, name: str, arr: NDArray) -> None:
        stored = self.param.get(name)
        if stored is not None:
            if stored.shape != arr.shape:
                raise ValueError(f"{name!r} has shape {arr.shape}, but the array to load has shape {stored.shape}.")
            arr[:] = stored
        elif self.default_init is not None:
            self.default_init(name, arr)
        else:
            raise ValueError(f"{name!r} is not among the arrays to load. Pass default_init to fill such parameters.")
        if self.verbose:
            logging.info("Initialized %s from %s", name, "default_init" if stored is None else "the loaded arrays")


class Mixed:
    """Uses the initializer of the first regular expression that matches the start of a parameter's name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        if len(patterns) != len(initializers):
            raise ValueError(f"Mixed got {len(patterns)} patterns for {len(initializers)} initializers.")
        self.map = list(zip(map(re.compile, patterns), initializers))

    def __call__(self, name: str, arr: NDArray) -> None:
        initializer = next((initializer for pattern, initializer in self.map if pattern.match(name)), None)
        if initializer is None:
            patterns = [pattern.pattern for pattern, _ in self.map]
            raise ValueError(f"{name!r} matches none of {patterns}. End the list with '.*' to cover the rest.")
        initializer(name, arr)
