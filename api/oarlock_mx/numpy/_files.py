"""The nodes that MXNet's symbol files have for the functions of `mx.np`, in both directions."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.attributes import attribute_text, literal
from oarlock_engine.ir.composites import READERS, Spelling
from oarlock_engine.ir.graph import Entry, Graph
from oarlock_engine.ir.registry import OPERATORS
from oarlock_engine.support.errors import FormatError
from oarlock_mx._operand import is_number
from oarlock_mx.name import NameManager
from oarlock_mx.numpy._function import Arguments, Function
from oarlock_mx.numpy._methods import FUNCTIONS
from oarlock_mx.symbol.symbol import Symbol

_UNARY = """
    absolute arccos arccosh arcsin arcsinh arctan arctanh bitwise_not cbrt ceil cos cosh degrees exp expm1 fix floor
    isfinite isinf isnan isneginf isposinf log log10 log1p log2 logical_not negative radians reciprocal rint sign sin
    sinh sqrt square tan tanh trunc
"""
_COMMUTING = "add bitwise_and bitwise_or bitwise_xor equal multiply not_equal"
_ORDERED = "arctan2 copysign mod power subtract true_divide"
_MIRRORED = {"greater": "less", "less": "greater", "greater_equal": "less_equal", "less_equal": "greater_equal"}
_OTHERS = """
    _np_copy copy(x); _np_dot dot(x x); _npi_matmul matmul(x x); _npi_hypot hypot(x x);
    _np_trace trace(x) offset axis1 axis2; _np_sum sum(x) axis dtype keepdims; _np_prod prod(x) axis dtype keepdims;
    _npi_mean mean(x) axis dtype keepdims; _np_max max(x) axis keepdims; _np_min min(x) axis keepdims;
    _np_all all(x) axis keepdims; _np_any any(x) axis keepdims; _npi_std std(x) axis dtype ddof keepdims;
    _npi_var var(x) axis dtype ddof keepdims; _np_cumsum cumsum(x) axis dtype; _npi_argmax argmax(x) axis;
    _npi_argmin argmin(x) axis; _np_reshape reshape(x) newshape order;
    _npx_reshape npx.reshape(x) newshape reverse order; _npx_relu npx.relu(x); _npx_sigmoid npx.sigmoid(x);
    _np_transpose transpose(x) axes; _np_squeeze squeeze(x) axis; _npi_broadcast_to broadcast_to(x) shape;
    _np_moveaxis moveaxis(x) source destination; _npi_flip flip(x) axis; _np_roll roll(x) shift axis;
    _npi_tril tril(x) k; _npi_concatenate concatenate(list) axis; _npi_stack stack(list) axis; _npi_vstack vstack(list);
    _npi_hstack hstack(list); _npi_dstack dstack(list); _npi_column_stack column_stack(list); _npi_where where(x x x);
    _npi_where_lscalar where(x scalar x); _npi_where_rscalar where(x x scalar);
    _npi_tensordot_int_axes tensordot(x x) axes; _npi_zeros zeros() shape dtype; _npi_ones ones() shape dtype;
    _npi_full_like full_like(x) fill_value dtype; _npi_eye eye() N M k dtype;
    _npi_arange arange() start stop step dtype; _npi_normal random.normal() loc scale size dtype;
    _npi_uniform random.uniform() low high size dtype; broadcast_maximum maximum(x x);
    _maximum_scalar maximum(x scalar); _maximum_scalar maximum(scalar x); broadcast_minimum minimum(x x);
    _minimum_scalar minimum(x scalar); _minimum_scalar minimum(scalar x); Cast _astype(x) dtype;
    SwapAxis swapaxes(x) dim1=axis1 dim2=axis2; expand_dims expand_dims(x) axis; tile tile(x) reps;
    repeat repeat(x) repeats axis; clip clip(x) a_min a_max; sort sort(x) axis
"""
"""Each is an operator, its function with what that takes first, and its attributes with their parameters."""
_WITHOUT_MEANING = ("ctx", "is_int", "num_args", "optimize")


class Input(NamedTuple):
    """Among a call's arguments, the node's input at this position."""

    position: int


class _Form(NamedTuple):
    operator: str
    function: str
    operands: Sequence[str]
    """For each, "x" if it is an input, "list" if it is all of them, and "scalar" if it is that attribute."""
    parameters: Mapping[str, str]
    """By attribute."""

    def spelling(self, defined: Function, arguments: Arguments) -> Spelling | None:
        names = list(arguments)
        inputs: list[Any] = []
        attributes: dict[str, Any] = {}
        for kind, value in zip(self.operands, arguments.values()):
            if kind == "scalar" and is_number(value):
                attributes |= {"scalar": float(value)}
                attributes |= {} if self.function == "where" else {"is_int": isinstance(value, int)}
            elif kind == "list" and type(value) in (list, tuple):
                inputs, attributes["num_args"] = list(value), len(value)
            else:
                inputs.append(value if kind != "scalar" else None)
        others = set(names[len(self.operands) :]) - set(self.parameters.values())
        is_default = (arguments[name] in (None, defined.signature.parameters[name].default) for name in others)
        # An axis of None is not the operator's default. Any other None is.
        own = {key: arguments.get(name) for key, name in self.parameters.items()}
        attributes |= {key: value for key, value in own.items() if value is not None or key == "axis"}
        if self.operator == "clip":
            attributes = {"a_min": -np.inf, "a_max": np.inf} | attributes
        if all(type(each) is Input for each in inputs) and all(map(_is_plain, attributes.values())) and all(is_default):
            return _spelled(self.operator, inputs, attributes)
        return None

    def call(self, inputs: list[Any], attributes: dict[str, Any]) -> Any:
        if "scalar" in self.operands:
            scalar = attributes.pop("scalar")
            inputs.insert(self.operands.index("scalar"), int(scalar) if attributes.get("is_int") else float(scalar))
        given = {key: value for key, value in attributes.items() if key not in _WITHOUT_MEANING}
        if self.function.startswith("arg") and not given.get("keepdims"):
            given.pop("keepdims", None)
        return _symbolic(self.function)(*([inputs] if "list" in self.operands else inputs), **given)


def _forms() -> Iterator[_Form]:
    lines = [*_OTHERS.split(";"), *(f"_npi_{name} {name}(x)" for name in _UNARY.split())]
    reflected = {name: name for name in _COMMUTING.split()} | {name: f"r{name}" for name in _ORDERED.split()}
    for name, other in (reflected | _MIRRORED).items():
        lines += [f"_npi_{name} {name}(x x)", f"_npi_{name}_scalar {name}(x scalar)"]
        lines += [f"_npi_{other}_scalar {name}(scalar x)"]
    for line in lines:
        names, operands, attributes = (part.split() for part in line.replace(")", "(").split("("))
        yield _Form(names[0], names[1], operands, {each.split("=")[0]: each.split("=")[-1] for each in attributes})


_FORMS = list(_forms())


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(type(each) is int for each in value)
    return value is None or isinstance(value, int | float | str | np.dtype)


def _spelled(operator: str, inputs: Sequence[Input], attributes: Mapping[str, Any]) -> Spelling:
    texts = {key: attribute_text(value) for key, value in attributes.items()}
    return Spelling(operator, texts, [each.position for each in inputs])


def _irregular(name: str, arguments: Arguments) -> tuple[str, Sequence[Any], dict[str, Any]] | None:
    """The operator, inputs and attributes of a call whose arguments are not just renamed."""
    typed = {} if arguments.get("dtype") is None else {"dtype": arguments["dtype"]}
    match name, *arguments.values():
        case "zeros_like" | "ones_like", a, *_:
            return "_npi_full_like", [a], {"fill_value": int(name == "ones_like")} | typed
        case "full", shape, value, *_:
            return "_full", [], {"shape": shape, "value": value} | typed
        case "split", a, int(count), axis:
            return "_split_v2", [a], {"axis": axis, "indices": [], "sections": count}
        case "split", a, list(cuts) | tuple(cuts), axis if _is_plain(cuts) and min(cuts, default=0) >= 0:
            return "_split_v2", [a], {"axis": axis, "indices": [0, *cuts], "sections": 0}
        case "take", a, indices, int(axis), mode, _:
            return "take", [a, indices], {"axis": axis, "mode": mode}
        case "argsort", a, axis, *_:
            return "argsort", [a], {"axis": axis, "dtype": "int64"}
        case "tensordot", a, b, [[*first], [*second]]:
            return "_npi_tensordot", [a, b], {"a_axes_summed": first, "b_axes_summed": second}
        case "einsum", subscripts, operands, *_:
            return "_npi_einsum", operands, {"subscripts": subscripts, "num_args": len(operands)}
        case "linalg.norm", x, None, axis, keepdims:
            axes = (axis,) if isinstance(axis, int) else axis
            return "_npi_norm", [x], {"axis": axes, "keepdims": keepdims, "ord": 2, "flag": -2 if axis is None else 1}
    return None


def spelling_of(defined: Function, arguments: Arguments) -> Spelling | None:
    if (irregular := _irregular(defined.name, arguments)) is not None:
        operator, inputs, attributes = irregular
        is_plain = all(type(each) is Input for each in inputs) and all(map(_is_plain, attributes.values()))
        return _spelled(operator, inputs, attributes) if is_plain else None
    if defined.name == "_choose":
        arguments = {name: arguments[name] for name in ("condition", "x", "y")}
    forms = (form for form in _FORMS if FUNCTIONS[{"where": "_choose"}.get(form.function, form.function)] is defined)
    return next(filter(None, (form.spelling(defined, arguments) for form in forms)), None)


def _symbolic(name: str) -> Any:
    return getattr(FUNCTIONS[name], "on_symbols", FUNCTIONS[name])


def _value(key: str, text: str) -> Any:
    if key == "subscripts":
        return text
    with contextlib.suppress(ValueError, SyntaxError):
        return literal(text)
    return float(text) if text in ("inf", "-inf", "nan") else text


def _read(call: Callable[..., Any], name: str, attributes: Mapping[str, str], inputs: Sequence[Entry]) -> list[Entry]:
    symbols = [Symbol(Graph([entry])).as_np_ndarray() for entry in inputs]
    try:
        # So that reading a file does not change the names of the program's next symbols.
        with NameManager():
            (output,) = call(symbols, {key: _value(key, text) for key, text in attributes.items()})._graph.outputs
    except (TypeError, ValueError, LookupError, NotImplementedError) as error:
        raise FormatError(f"its attributes do not fit it: {error}") from error
    if output not in inputs:
        output.node.name = name
    return [output]


def _einsum(inputs: list[Any], attributes: dict[str, Any]) -> Any:
    return _symbolic("einsum")(attributes["subscripts"], *inputs)


def _tensordot(inputs: list[Any], attributes: dict[str, Any]) -> Any:
    return _symbolic("tensordot")(*inputs, (attributes["a_axes_summed"], attributes["b_axes_summed"]))


def _norm(inputs: list[Any], attributes: dict[str, Any]) -> Any:
    order = {-2: None, 1: None, 2: "nuc"}.get(attributes["flag"], attributes["ord"])
    return _symbolic("linalg.norm")(*inputs, order, attributes.get("axis"), attributes.get("keepdims", False))


# Those that `mx.nd` has too are read as they are. Where two forms share an operator, either gives the same.
_CALLS: dict[str, Any] = {form.operator: form.call for form in _FORMS if form.operator not in OPERATORS}
_CALLS |= {"_npi_einsum": _einsum, "_npi_tensordot": _tensordot, "_npi_norm": _norm}
READERS.update({operator: functools.partial(_read, call) for operator, call in _CALLS.items()})
