"""`cond`, `foreach` and `while_loop` on arrays. They are Python's own, so autograd records whatever runs."""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock_mx._bundle import Bundle, as_arguments, iteration_limit, step_results
from oarlock_mx.base import MXNetError
from oarlock_mx.ndarray.ndarray import NDArray, invoke


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any]) -> Any:
    """What `then_func()` gives if the one number in `pred` is not zero, and otherwise what `else_func()` gives."""
    return then_func() if _holds(pred) else else_func()


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any) -> tuple[Any, Any]:
    """Call `body(row, states) -> (outputs, states)` on each row of `data`. Gives stacked outputs and last states."""
    arrays, first = Bundle(data, NDArray, "the data"), Bundle(init_states, NDArray, "init_states")
    arrays.require_some()
    lengths = sorted({array.shape[0] for array in arrays.items})
    if len(lengths) > 1:
        raise MXNetError(f"foreach: its data must have one number of rows, but have {lengths}.")
    steps, states = [], init_states
    for row in range(lengths[0]):
        returned = body(arrays.like(array[row] for array in arrays.items), states)
        steps.append(step_results(returned, NDArray, first)[0])
        states = returned[1]
    return _stacked(steps, len(steps)), states


def while_loop(
    cond: Callable[..., Any], func: Callable[..., Any], loop_vars: Any, max_iterations: Any = None
) -> tuple[Any, Any]:
    """Call `func(*loop_vars) -> (outputs, loop_vars)` while `cond(*loop_vars)` holds, at most `max_iterations` times.

    Gives the outputs, stacked and padded with zeros to `max_iterations` rows, and the last variables. If no step runs,
    nothing is known of the outputs, and they are an empty list.
    """
    limit = iteration_limit(max_iterations)
    first = Bundle(loop_vars, NDArray, "loop_vars")
    first.require_some()
    steps: list[Bundle] = []
    states = first.items
    while len(steps) < limit and _holds(cond(*as_arguments(first.like(states)))):
        outputs, following = step_results(func(*as_arguments(first.like(states))), NDArray, first)
        steps.append(outputs)
        states = following.items
    return _stacked(steps, limit), first.like(states)


def _holds(answer: Any) -> bool:
    if not isinstance(answer, NDArray):
        return bool(answer)
    if answer.size != 1:
        raise MXNetError(f"A condition must be one number, but has shape {answer.shape}.")
    return bool(answer.asnumpy().item())


def _stacked(steps: Sequence[Bundle], length: int) -> Any:
    if not steps:
        return []
    for step in steps:
        if len(step.items) != len(steps[0].items):
            raise ValueError(f"A loop's body gave {len(steps[0].items)} output(s) at first, then {len(step.items)}.")
    columns = []
    for rows in zip(*(step.items for step in steps)):
        column = invoke("stack", rows, {})
        if len(rows) < length:
            padding = {"shape": (length - len(rows), *rows[0].shape), "dtype": column.dtype, "ctx": column.context}
            column = invoke("concat", [column, invoke("_zeros", [], padding)], {"dim": 0})
        columns.append(column)
    return steps[0].like(columns)
