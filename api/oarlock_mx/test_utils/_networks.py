"""Comparing and timing whole networks."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_mx import autograd, ndarray
from oarlock_mx.context import Context, current_context
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.symbol.symbol import Symbol
from oarlock_mx.test_utils._comparing import assert_almost_equal


def same_symbol_structure(sym1: Symbol, sym2: Symbol) -> bool:
    """Whether they have the same operators in the same order."""
    first, second = ([node.op and node.op.name for node in each._graph.nodes] for each in (sym1, sym2))
    return first == second


def check_gluon_hybridize_consistency(
    net_builder: Callable[[], Any],
    data_l: Sequence[NDArray],
    numpy_func: Callable[..., Any] | None = None,
    test_grad: bool = True,
    rtol: float = 1e-4,
    atol: float = 1e-4,
) -> None:
    """Assert that hybridizing changes neither a block's output, which is that of `numpy_func`, nor its gradients."""
    net = net_builder()
    net.initialize()
    results = []
    for active in (False, True):
        net.hybridize(active)
        inputs = [array.copy() for array in data_l]
        for array in inputs if test_grad else ():
            array.attach_grad()
        with autograd.record() if test_grad else autograd.pause():
            output = net(*inputs)
        if test_grad:
            output.backward()
        results.append([output, *(array.grad for array in inputs if test_grad)])
    for eager, traced in zip(*results):
        assert_almost_equal(eager, traced, rtol, atol)
    if numpy_func is not None:
        assert_almost_equal(results[0][0], numpy_func(*(array.asnumpy() for array in data_l)), rtol, atol)


def check_speed(
    sym: Symbol,
    location: Mapping[str, Any] | None = None,
    ctx: Context | None = None,
    N: int = 20,
    grad_req: Any = None,
    typ: str = "whole",
    **shapes: Any,
) -> float:
    """The mean seconds of a "whole" step or of a "forward", on the values in `location` or on random ones."""
    if typ not in ("whole", "forward"):
        raise ValueError(f"typ must be 'whole' or 'forward', not {typ!r}.")
    shapes |= {name: values.shape for name, values in (location or {}).items()}
    executor = sym.simple_bind(ctx or current_context(), grad_req or "write", **shapes)
    for name, array in executor.arg_dict.items():
        array[:] = location[name] if location and name in location else np.random.normal(size=array.shape)

    def seconds(steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            outputs = executor.forward(is_train=typ == "whole")
            if typ == "whole":
                executor.backward(outputs)
        ndarray.waitall()
        return time.perf_counter() - began

    seconds(1)
    return seconds(N) / N
