"""ParameterDict: parameters by name, and their files."""

import os
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from oarlock_engine.ir.arrays import as_dtype
from oarlock_mx import initializer, ndarray
from oarlock_mx._storage import checked_stype
from oarlock_mx.context import Context
from oarlock_mx.gluon._parameter import Constant, Contexts, Parameter
from oarlock_mx.ndarray.ndarray import NDArray

Path = str | os.PathLike[str]


class ParameterDict(Mapping[str, Parameter]):
    """`get` puts `prefix` before a name, and looks in `shared` before it makes a new parameter."""

    def __init__(self, prefix: str = "", shared: "ParameterDict | None" = None) -> None:
        self._prefix = prefix
        self._shared = shared
        self._params: dict[str, Parameter] = {}

    def __getitem__(self, name: str) -> Parameter:
        return self._params[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)

    def __repr__(self) -> str:
        lines = textwrap.indent("\n".join(map(repr, self.values())), "  ")
        return f"{self._prefix} (\n{lines}\n)".lstrip()

    @property
    def prefix(self) -> str:
        return self._prefix

    def _existing(self, name: str) -> Parameter | None:
        if name not in self and self._shared is not None and name in self._shared:
            self._params[name] = self._shared[name]
        return self._params.get(name)

    def _made(self, parameter: Parameter) -> bool:
        return self._params.get(parameter.name) is parameter and parameter.name not in (self._shared or ())

    def _replace(self, old: Parameter, new: Parameter) -> None:
        """The old one would otherwise be collected, and wait for a gradient that never comes."""
        if self._params.get(old.name) is old:
            del self._params[old.name]
            self._params[new.name] = new

    def get(self, name: str, **kwargs: Any) -> Parameter:  # type: ignore[override]
        """The parameter of this name, made from `kwargs` if it is new. An existing one must agree with them."""
        name = self._prefix + name
        if (found := self._existing(name)) is None:
            return self._params.setdefault(name, Parameter(name, **kwargs))
        for key, wanted in kwargs.items():
            if key in ("allow_deferred_init", "differentiable"):
                # The layer that made it has decided these.
                continue
            if key in ("stype", "grad_stype"):
                # As in MXNet, the first layer decides these too. Tied weights rely on it.
                checked_stype(wanted)
                continue
            present = getattr(found, key, None)
            if key == "shape" or present is None:
                setattr(found, key, wanted)
            elif wanted is not None and _comparable(key, wanted) != _comparable(key, present):
                raise ValueError(f"Parameter {name!r} exists with {key}={present!r}, so it cannot have {wanted!r}.")
        return found

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        name = self._prefix + name
        if (found := self._existing(name)) is None:
            if value is None:
                raise KeyError(f"There is no constant {name!r}. Give a value to make one.")
            return self._params.setdefault(name, Constant(name, value))
        if not isinstance(found, Constant):
            raise ValueError(f"{name!r} is a parameter, and not a constant.")
        if value is not None and Constant(name, value).value.asnumpy().tolist() != found.value.asnumpy().tolist():
            raise ValueError(f"Constant {name!r} exists with other values.")
        return found

    def update(self, other: Mapping[str, Parameter]) -> None:
        for name, parameter in other.items():
            if self._params.setdefault(name, parameter) is not parameter:
                raise ValueError(f"Two different parameters are called {name!r}. Give their blocks different prefixes.")

    def initialize(
        self, init: Any = None, ctx: Contexts = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """`init`, by default `Uniform()`, fills the parameters that have no initializer of their own."""
        if verbose and hasattr(init, "set_verbosity"):
            init.set_verbosity(True)
        for parameter in self.values():
            parameter.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        for parameter in self.values():
            parameter.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        return list(dict.fromkeys(ctx for parameter in self.values() for ctx in parameter.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute of every parameter, such as `grad_req` or `lr_mult`."""
        for parameter in self.values():
            setattr(parameter, name, value)

    def save(self, filename: Path, strip_prefix: str = "") -> None:
        self._require_prefix(strip_prefix)
        ndarray.save(filename, {name.removeprefix(strip_prefix): value._reduce() for name, value in self.items()})

    def load(
        self,
        filename: Path,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        saved = read_named(filename)
        self.load_dict(saved, ctx, allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: Mapping[str, NDArray],
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: Path | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Names may start with "arg:" or "aux:", as in a checkpoint."""
        self._require_prefix(restore_prefix)
        saved = {restore_prefix + name: value for name, value in without_kinds(param_dict).items()}
        load_into(self, saved, filename or "The dict", ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)

    def _require_prefix(self, prefix: str) -> None:
        for name in self:
            if not name.startswith(prefix):
                raise ValueError(f"Parameter {name!r} does not start with {prefix!r}. Was it made in name_scope()?")


def _comparable(key: str, value: Any) -> Any:
    if key == "dtype":
        return as_dtype(value)
    if key == "init" and isinstance(value, str):
        value = initializer.create(value)
    return (type(value), value.dumps()) if hasattr(value, "dumps") else value


def read_named(filename: Path) -> dict[str, NDArray]:
    saved = ndarray.load(filename)
    if saved and not isinstance(saved, dict):
        raise ValueError(f"{filename} holds a list of arrays, but parameters are loaded by name.")
    return saved or {}


def without_kinds(saved: Mapping[str, NDArray]) -> dict[str, NDArray]:
    return {name.removeprefix("arg:").removeprefix("aux:"): value for name, value in saved.items()}


def load_into(
    parameters: Mapping[str, Parameter],
    saved: Mapping[str, NDArray],
    origin: Path,
    ctx: Contexts,
    allow_missing: bool,
    ignore_extra: bool,
    cast_dtype: bool,
    dtype_source: str,
) -> None:
    """Nothing is loaded unless all of it fits. A parameter with several names needs only one of them saved."""
    if dtype_source not in ("current", "saved"):
        raise ValueError(f"dtype_source must be 'current' or 'saved', not {dtype_source!r}.")
    found = {parameters[name]: values for name, values in saved.items() if name in parameters}
    problems = []
    if not allow_missing and (missing := [name for name, parameter in parameters.items() if parameter not in found]):
        problems.append(f"Missing: {', '.join(missing)}. Pass allow_missing=True to leave them as they are.")
    if not ignore_extra and (extra := [name for name in saved if name not in parameters]):
        problems.append(f"Not in the model: {', '.join(extra)}. Pass ignore_extra=True to leave them out.")
    if saved and parameters and not found and not problems:
        theirs, ours = (", ".join(list(names)[:3]) for names in (saved, parameters))
        problems.append(f"Nothing would be loaded: its names are like {theirs}, and the model's are like {ours}.")
    if problems:
        raise ValueError(f"{origin} does not fit the model.\n  " + "\n  ".join(problems))
    for parameter, values in found.items():
        parameter._check_loadable(values, cast_dtype)
    for parameter, values in found.items():
        parameter._load(values, ctx, cast_dtype and dtype_source == "saved")
