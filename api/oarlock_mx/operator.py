"""Operators written in Python: subclass `CustomOp` and `CustomOpProp`, then `register` the latter."""

import dataclasses
import itertools
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from oarlock_engine.ir.registry import OPERATORS, find_operator
from oarlock_mx._custom import PROPERTIES
from oarlock_mx.base import MXNetError
from oarlock_mx.symbol.symbol import Symbol, compose

__all__ = [
    "CustomOp",
    "CustomOpProp",
    "NDArrayOp",
    "NumpyOp",
    "OperatorArguments",
    "PythonOp",
    "get_all_registered_operators",
    "get_operator_arguments",
    "register",
]

Prop = TypeVar("Prop", bound=type["CustomOpProp"])


class CustomOp:
    """The computation. Each shard has its own instance, for each set of input shapes. Arrays are lists of NDArrays."""

    def forward(self, is_train: bool, req: list[str], in_data: list[Any], out_data: list[Any], aux: list[Any]) -> None:
        """Fill `out_data`, which starts as zeros."""

    def backward(
        self,
        req: list[str],
        out_grad: list[Any],
        in_data: list[Any],
        out_data: list[Any],
        in_grad: list[Any],
        aux: list[Any],
    ) -> None:
        """Fill `in_grad`, which starts as zeros."""

    def assign(self, dst: Any, req: str, src: Any) -> None:
        """Store `src`, which may be an NDArray, a NumPy or CuPy array or a number, in `dst` as `req` asks."""
        if req in ("write", "inplace"):
            dst[:] = src
        elif req == "add":
            addend = dst.copy()
            addend[:] = src
            dst += addend
        elif req != "null":
            raise MXNetError(f"req must be 'write', 'inplace', 'add' or 'null', not {req!r}.")


class CustomOpProp:
    """The description. Its constructor gets the keyword arguments of `mx.sym.Custom`, as strings.

    A loss passes `need_top_grad=False`: its backward then needs no gradient from above.
    """

    # For subclasses that never call this constructor.
    need_top_grad_ = True

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> Sequence[str]:
        return ["data"]

    def list_outputs(self) -> Sequence[str]:
        return ["output"]

    def list_auxiliary_states(self) -> Sequence[str]:
        return []

    def infer_shape(self, in_shape: list[list[int]]) -> Sequence[Sequence[Any]]:
        """The shapes of the arguments, the outputs and, optionally, the auxiliary states. Unknown ones arrive empty."""
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: list[Any]) -> Sequence[Sequence[Any]]:
        """As `infer_shape`, for dtypes. Unknown ones arrive as None."""
        return in_type, [in_type[0]] * len(self.list_outputs()), [in_type[0]] * len(self.list_auxiliary_states())

    def infer_storage_type(self, in_stype: list[str]) -> Sequence[Sequence[str]]:
        """Never consulted, since every array is dense. It is here for subclasses that call it."""
        return in_stype, ["default"] * len(self.list_outputs()), ["default"] * len(self.list_auxiliary_states())

    def infer_storage_type_backward(
        self,
        ograd_stype: list[str],
        in_stype: list[str],
        out_stype: list[str],
        igrad_stype: list[str],
        aux_stype: list[str],
    ) -> Sequence[Sequence[str]]:
        """Never consulted either."""
        return [["default"] * len(group) for group in (ograd_stype, in_stype, out_stype, igrad_stype, aux_stype)]

    def declare_backward_dependency(self, out_grad: list[int], in_data: list[int], out_data: list[int]) -> list[int]:
        """The arrays that backward reads. Only `out_grad` matters: inputs and outputs are always there."""
        return [*(out_grad if self.need_top_grad_ else ()), *in_data, *out_data]

    def create_operator(self, ctx: Any, in_shapes: list[list[int]], in_dtypes: list[Any]) -> CustomOp:
        return CustomOp()


def register(reg_name: str) -> Callable[[Prop], Prop]:
    """Make a `CustomOpProp` subclass available as `op_type=reg_name`. Symbols keep the class they were made with."""

    def record(prop_cls: Prop) -> Prop:
        if not (isinstance(prop_cls, type) and issubclass(prop_cls, CustomOpProp)):
            raise TypeError(f"register({reg_name!r}) takes a subclass of CustomOpProp, not {prop_cls!r}.")
        PROPERTIES[reg_name] = prop_cls
        return prop_cls

    return record


class PythonOp:
    """The older way to write an operator: one object describes and computes it, and calling it gives a symbol."""

    need_top_grad_ = True
    _numbers = itertools.count()

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def __call__(self, *args: Any, **kwargs: Any) -> Symbol:
        return self.get_symbol(*args, **kwargs)

    def get_symbol(self, *args: Any, **kwargs: Any) -> Symbol:
        op_type = f"{type(self).__name__}#{next(PythonOp._numbers)}"
        register(op_type)(type(type(self).__name__, (_PythonOpProp,), {"owner": self}))
        return compose("Custom", args, {"op_type": op_type, **kwargs})

    def forward(self, in_data: list[Any], out_data: list[Any]) -> None:
        out_data[0][:] = in_data[0]

    def backward(self, out_grad: list[Any], in_data: list[Any], out_data: list[Any], in_grad: list[Any]) -> None:
        in_grad[0][:] = out_grad[0] if self.need_top_grad() else 1

    def infer_shape(self, in_shape: list[list[int]]) -> Sequence[Sequence[Any]]:
        """The shapes of the arguments, and of the outputs."""
        return in_shape, [in_shape[0]]

    def list_arguments(self) -> Sequence[str]:
        return ["data"]

    def list_outputs(self) -> Sequence[str]:
        return ["output"]

    def need_top_grad(self) -> bool:
        return self.need_top_grad_

    def declare_backward_dependency(self, out_grad: list[int], in_data: list[int], out_data: list[int]) -> list[int]:
        return [*(out_grad if self.need_top_grad() else ()), *in_data, *out_data]

    def _run(self, method: Callable[..., None], *groups: list[Any]) -> None:
        """Call `forward` or `backward`, which fills the last group of arrays."""
        method(*groups)


class NDArrayOp(PythonOp):
    """Its `forward` and `backward` get NDArrays."""


class NumpyOp(PythonOp):
    """Its `forward` and `backward` get NumPy arrays."""

    def _run(self, method: Callable[..., None], *groups: list[Any]) -> None:
        copies = [[array.asnumpy() for array in group] for group in groups]
        method(*copies)
        for target, values in zip(groups[-1], copies[-1]):
            target[:] = values


class _PythonOpCall(CustomOp):
    def __init__(self, owner: PythonOp) -> None:
        self._owner = owner

    def forward(self, is_train: bool, req: list[str], in_data: list[Any], out_data: list[Any], aux: list[Any]) -> None:
        self._owner._run(self._owner.forward, in_data, out_data)

    def backward(
        self,
        req: list[str],
        out_grad: list[Any],
        in_data: list[Any],
        out_data: list[Any],
        in_grad: list[Any],
        aux: list[Any],
    ) -> None:
        if not self._owner.need_top_grad():
            out_grad = [output.zeros_like() for output in out_data]
        self._owner._run(self._owner.backward, out_grad, in_data, out_data, in_grad)


class _PythonOpProp(CustomOpProp):
    owner: PythonOp

    def __init__(self) -> None:
        super().__init__(self.owner.need_top_grad())

    def list_arguments(self) -> Sequence[str]:
        return self.owner.list_arguments()

    def list_outputs(self) -> Sequence[str]:
        return self.owner.list_outputs()

    def infer_shape(self, in_shape: list[list[int]]) -> Sequence[Sequence[Any]]:
        return self.owner.infer_shape(in_shape)

    def infer_type(self, in_type: list[Any]) -> Sequence[Sequence[Any]]:
        return super().infer_type([in_type[0] if dtype is None else dtype for dtype in in_type])

    def declare_backward_dependency(self, out_grad: list[int], in_data: list[int], out_data: list[int]) -> list[int]:
        return self.owner.declare_backward_dependency(out_grad, in_data, out_data)

    def create_operator(self, ctx: Any, in_shapes: list[list[int]], in_dtypes: list[Any]) -> CustomOp:
        return _PythonOpCall(self.owner)


def get_all_registered_operators() -> list[str]:
    return sorted(OPERATORS)


class OperatorArguments(NamedTuple):
    narg: int
    names: list[str]
    types: list[str]
    """In words, for people to read."""


def get_operator_arguments(op_name: str) -> OperatorArguments:
    """An operator's inputs, and then its attributes."""
    operator = find_operator(op_name)
    described = (
        {"data": "NDArray-or-Symbol[]"} if operator.variadic else dict.fromkeys(operator.inputs, "NDArray-or-Symbol")
    )
    annotations = typing.get_type_hints(operator)
    for field in (field for field in dataclasses.fields(operator) if field.repr):
        annotation = annotations[field.name]
        if typing.get_origin(annotation) is Literal:
            kind = "{" + ", ".join(sorted(map(repr, typing.get_args(annotation)))) + "}"
        else:
            kind = annotation.__name__ if type(annotation) is type else str(annotation)
        need = "required" if field.default is dataclasses.MISSING else f"optional, default={field.default!r}"
        described[field.name] = f"{kind}, {need}"
    return OperatorArguments(len(described), list(described), list(described.values()))
