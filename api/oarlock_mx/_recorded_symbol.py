"""A symbol of what the tape has recorded."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.operator import Operator
from oarlock_engine.remote.calls import QueuedCall
from oarlock_engine.runtime.eager import EagerCall
from oarlock_mx import _tape
from oarlock_mx.base import MXNetError
from oarlock_mx.ndarray.indexing import is_basic
from oarlock_mx.ndarray.ndarray import NDArray, _unchanged
from oarlock_mx.symbol._indexing import selection
from oarlock_mx.symbol.symbol import Symbol, Variable, compose


def get_symbol(x: NDArray) -> Symbol:
    """The recorded computation of `x`. An array that has a gradient attached is a variable: var0, var1 and so on.

    So is each use of an array that needs no gradient, since nothing is recorded of those.
    """
    if not isinstance(x, NDArray) or (head := _tape.source_of(x)) is None:
        raise MXNetError("get_symbol takes an array that was computed under autograd.record(), before its backward.")
    numbers = itertools.count()
    symbols: dict[_tape.Source, Symbol] = {}

    def symbol_of(source: _tape.Source | None) -> Symbol:
        if source is None:
            return Variable(f"var{next(numbers)}")
        if source not in symbols:
            symbols[source] = symbol_of(None)
        return symbols[source]

    for step in reversed(_tape.behind([head])[0]):
        for position, output in enumerate(_replayed(step, [*map(symbol_of, step.sources)], symbol_of)):
            symbols[_tape.TapeOutput(step, position)] = output
    return symbol_of(head)


def _replayed(step: _tape.TapeEntry, inputs: Sequence[Symbol], variable: Callable[[None], Symbol]) -> Symbol:
    if step.backward is _unchanged:
        return compose("Cast", inputs, {"dtype": step.outputs[0][1].dtype})
    match step.made_by:
        case EagerCall(op=op) | QueuedCall(op=op) | (Operator() as op, None):
            return compose(op.name, inputs, _attributes(op))
        case (str(name), dict(attributes)):
            return compose(name, inputs, dict(attributes))
        case (tuple(index), None) if is_basic(index):
            return selection(inputs[0], index)
        case (Graph() as graph, tuple(names)):
            given = dict(zip(names, inputs))
            return Symbol(graph)(
                name=None, **{name: given[name] if name in given else variable(None) for name in graph.variables}
            )
    raise MXNetError(
        "get_symbol has no operator for a step of this computation: an assignment, an autograd.Function, or an index "
        "that is an array. Write it with operators, such as take or where."
    )


def _attributes(op: Any) -> dict[str, Any]:
    if op.runs_user_code:
        return {"op_type": op.op_type, **dict(op.arguments)}
    fields = (field for field in dataclasses.fields(op) if field.repr)
    return {field.name: getattr(op, field.name) for field in fields if getattr(op, field.name) is not field.default}
