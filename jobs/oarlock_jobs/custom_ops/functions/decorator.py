"""The decorator, and the object that it makes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, overload

from oarlock_jobs.custom_ops.functions.definition import Rule, define
from oarlock_jobs.custom_ops.functions.literals import to_text
from oarlock_jobs.custom_ops.functions.protocol import FunctionProp
from oarlock_mx._custom import PROPERTIES
from oarlock_mx.ndarray.ndarray import NDArray, invoke
from oarlock_mx.symbol.symbol import Symbol, compose


class FunctionOp:
    """Call it on Symbols or on NDArrays. `forward` is the plain function."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        definition = self._definition = define(function, **options)
        functools.update_wrapper(self, function, updated=())
        self.forward = function
        members = {"definition": definition, "__module__": getattr(function, "__module__", None) or "__main__"}
        self._prop_class = PROPERTIES[definition.name] = type(definition.name, (FunctionProp,), members)

    def backward(self, function: Callable[..., Any]) -> Self:
        """Decorates the backward, which returns a gradient or None for each input.

        It takes, by name, whichever it needs of `grad`, the inputs, `output`, the attributes, `xp` and `is_train`.
        Without `grad`, the operator is a loss.
        """
        self._definition.set_backward(function)
        return self

    def __call__(self, /, *args: Any, name: str | None = None, **kwargs: Any) -> Any:
        op_type = self._definition.name
        inputs = self._inputs(args, kwargs)
        options: dict[str, Any] = {
            key: kwargs.pop(key) for key in ("attr", "lr_mult", "wd_mult", "out") if key in kwargs
        }
        keywords: dict[str, Any] = {"op_type": op_type, **inputs, **options, **self._texts(kwargs)}
        # Another function may have taken the name since, and a copy on a worker was never registered.
        PROPERTIES[op_type] = self._prop_class
        if any(isinstance(value, NDArray) for value in inputs.values()):
            return invoke("Custom", [], keywords)
        return compose("Custom", [], {**keywords, "name": name}, hint=op_type)

    def __repr__(self) -> str:
        return f"<custom_op {self._definition.name}({', '.join(self._definition.inputs)})>"

    def _inputs(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Takes those that were given by name out of `kwargs`."""
        op_type, names = self._definition.name, self._definition.inputs
        if len(args) > len(names):
            raise TypeError(
                f"{op_type} takes {len(names)} input(s) ({', '.join(names)}), but got {len(args)}. "
                "Attributes go by keyword."
            )
        given = dict(zip(names, args))
        for name in [name for name in names if name in kwargs]:
            if name in given:
                raise TypeError(f"{op_type}: its input {name!r} was given twice.")
            given[name] = kwargs.pop(name)
        given = {name: value for name, value in given.items() if value is not None}
        kind = NDArray if any(isinstance(value, NDArray) for value in given.values()) else Symbol
        for name, value in given.items():
            if not isinstance(value, kind):
                raise TypeError(
                    f"{op_type}: its inputs must be all Symbols or all NDArrays, but {name!r} is of type "
                    f"{type(value).__name__}. Wrap an array in mx.nd.array; to pass a number, make {name!r} an "
                    "attribute, by putting it after a * in the function's parameters."
                )
        return given

    def _texts(self, attributes: Mapping[str, Any]) -> dict[str, str]:
        texts = {}
        for name, value in attributes.items():
            try:
                # A name that it lacks is refused with the node, as it is in a symbol file.
                texts[name] = to_text(value) if name in self._definition.attributes else ""
            except TypeError as error:
                raise TypeError(
                    f"{self._definition.name}: a symbol file cannot hold the {error} in the attribute {name!r}. Use "
                    "numbers, strings, None, and tuples, lists or dicts of those; make an array an input."
                ) from None
        return texts


@overload
def custom_op(function: Callable[..., Any], /, **options: Any) -> FunctionOp: ...
@overload
def custom_op(**options: Any) -> Callable[[Callable[..., Any]], FunctionOp]: ...
def custom_op(  # type: ignore[misc]
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    outputs: int | Sequence[str] | None = None,
    shapes: Rule | None = None,
    dtypes: Rule | None = None,
    on_host: bool = False,
) -> Any:
    """Make an operator of a function over NumPy or CuPy arrays, which returns an array or a tuple of them.

    Its positional parameters are the inputs, and its keyword-only ones the attributes. `xp` (NumPy or CuPy) and
    `is_train` are supplied if it names them. Give it a gradient with `@op.backward`.

    `name` is its `op_type`, and `outputs` their names or their count. `shapes` and `dtypes` are dicts by the name of an
    input or output, or functions that take some inputs' shapes or dtypes, and attributes, and return such a dict. What
    they leave out about the outputs is found by running the function on made-up arrays. With `on_host`, the functions
    get NumPy arrays on every device.
    """
    rules = {"shapes": shapes, "dtypes": dtypes}
    decorate = functools.partial(FunctionOp, name=name, outputs=outputs, rules=rules, on_host=on_host)
    return decorate if function is None else decorate(function)
