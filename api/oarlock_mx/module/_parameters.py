"""Setting a Module's parameters from given arrays and an initializer."""

from collections.abc import Mapping
from typing import Any

from oarlock_engine.ir.graph import Graph
from oarlock_mx.base import MXNetError
from oarlock_mx.initializer import InitDesc
from oarlock_mx.module._unfed import evident_weights, taken_as_labels
from oarlock_mx.module._weights import Weights
from oarlock_mx.ndarray.ndarray import NDArray


def fill_parameters(
    symbol: Any,
    weights: Weights,
    initializer: Any,
    arg_params: Mapping[str, Any] | None,
    aux_params: Mapping[str, Any] | None,
    allow_missing: bool,
) -> None:
    """A role that is given as None is initialized. As in MXNet, extra arrays alone are no error."""
    roles = ((weights.arg_params, arg_params), (weights.aux_params, aux_params))
    problems = [
        f"{name!r} has shape {tuple(given[name].shape)}, but the model needs {array.shape}."
        for own, given in roles
        for name, array in own.items()
        if given and name in given and tuple(given[name].shape) != array.shape
    ]
    missing = [name for own, given in roles if given is not None for name in own if name not in given]
    if missing and not allow_missing:
        problems.append(f"Missing: {', '.join(missing)}. Pass allow_missing=True to initialize them.")
    if problems:
        extra = [name for own, given in roles for name in given or () if name not in own]
        problems += [f"Not in the model: {', '.join(extra)}."] * bool(extra)
        raise MXNetError("The parameters do not fit the model.\n  " + "\n  ".join(problems))

    # The given arrays may be the very ones that `get_params` lent, which a download would overwrite.
    weights.download(sparing={name for _, given in roles for name in given or ()})
    for own, given in roles:
        for name in sorted(own):
            if given and name in given:
                own[name][:] = given[name]
            elif initializer is not None:
                initialize(initializer, symbol._graph, name, own[name])
    weights.unset -= {*(arg_params or ())}
    if weights.unset and initializer is not None:
        weights.unset &= taken_as_labels(symbol._graph)
    elif weights.unset:
        # As under MXNet, a layer that the given arrays lack may start from zeros.
        weights.unset -= evident_weights(symbol._graph)
    weights.upload()


def refuse_extra(symbol: Any, weights: Weights, arg_params: Any, aux_params: Any) -> None:
    known = {*symbol.list_inputs(), *weights.arg_params}
    if extra := [name for name in (*(arg_params or ()), *(aux_params or ())) if name not in known]:
        raise ValueError(f"The model has no {', '.join(extra)}. Pass allow_extra=True to leave them out.")


def initialize(initializer: Any, graph: Graph, name: str, array: NDArray) -> None:
    if array._is_sparse:
        dense = array.tostype("default")
        initialize(initializer, graph, name, dense)
        dense.copyto(array)
        return
    attributes = graph.variables[name].attributes if name in graph.variables else {}
    try:
        initializer(InitDesc(name, attributes), array)
    except ValueError:
        # A custom operator's states need not have names that an initializer knows. They then start at zero.
        if name not in graph.aux_names or "__init__" in attributes:
            raise
