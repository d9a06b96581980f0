"""Checking a symbol's outputs and gradients: against given values, finite differences, or another device."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_mx.context import current_context
from oarlock_mx.executor import Executor
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.symbol.symbol import Symbol
from oarlock_mx.test_utils._comparing import assert_almost_equal, default_numeric_eps, get_tols, on_host


def _by_name(names: Sequence[str], values: Any) -> dict[str, Any]:
    return dict(values) if isinstance(values, Mapping) else dict(zip(names, () if values is None else values))


def _placed(value: Any, ctx: Any, dtype: Any) -> NDArray:
    """An NDArray is used as it is. The dtype "asnumpy" keeps a NumPy array's own."""
    if isinstance(value, NDArray):
        return value if ctx is None else value.as_in_context(ctx)
    return array(value, ctx=ctx, dtype=value.dtype if isinstance(dtype, str) and dtype == "asnumpy" else dtype)


def _bind(
    sym: Symbol, location: Any, aux_states: Any, ctx: Any, dtype: Any, grad_req: Any = "null", grad_stypes: Any = None
) -> Executor:
    """Gradients start from random values, which "write" must replace and "add" must keep."""
    ctx, names = ctx or current_context(), sym.list_arguments()
    given = _by_name(names, location)
    if set(given) != set(names):
        raise ValueError(f"location has values for {sorted(given)}, but the symbol's arguments are {names}.")
    args = {name: _placed(value, ctx, dtype) for name, value in given.items()}
    aux = {
        name: _placed(value, ctx, dtype) for name, value in _by_name(sym.list_auxiliary_states(), aux_states).items()
    }
    grads = {name: array(np.random.standard_normal(arg.shape), ctx, arg.dtype) for name, arg in args.items()}
    grads |= {name: grads[name].tostype(stype) for name, stype in _by_name(names, grad_stypes).items()}
    return sym.bind(ctx, args, grads, grad_req, aux)


def simple_forward(sym: Symbol, ctx: Any = None, is_train: bool = False, **inputs: Any) -> Any:
    """The outputs for NumPy inputs, as NumPy arrays: a list, unless there is only one."""
    outputs = [output.asnumpy() for output in _bind(sym, inputs, None, ctx, np.float32).forward(is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def _differences(
    executor: Executor, name: str, weights: Sequence[Any], aux: Mapping[str, Any], eps: float, is_train: bool
) -> Any:
    """The gradient of the outputs' weighted sum for one argument, by central differences `eps` wide."""
    argument = executor.arg_dict[name]
    values = argument.asnumpy()
    gradient = np.zeros(values.shape)

    def objective(index: Any, value: Any) -> float:
        values[index] = value
        argument[:] = values
        for state, start in aux.items():
            executor.aux_dict[state][:] = start
        outputs = executor.forward(is_train)
        return sum(np.sum(output.asnumpy().astype(np.float64) * weight) for output, weight in zip(outputs, weights))

    if values.dtype.kind != "f":
        return gradient
    for index in np.ndindex(values.shape):
        centre = values[index]
        above, below = (values.dtype.type(float(centre) + step) for step in (eps / 2, -eps / 2))
        # The step is measured after rounding, which may have changed it or left none.
        gradient[index] = (objective(index, above) - objective(index, below)) / (float(above) - float(below) or eps)
        values[index] = centre
    argument[:] = values
    return gradient


def numeric_grad(
    executor: Executor,
    location: Mapping[str, Any],
    aux_states: Mapping[str, Any] | None = None,
    eps: float = 1e-4,
    use_forward_train: bool = True,
    dtype: Any = np.float32,
) -> dict[str, Any]:
    """The gradient of the first output's sum for each argument in `location`, by central differences."""
    for name, value in location.items():
        executor.arg_dict[name][:] = value
    aux = {name: on_host(value) for name, value in (aux_states or {}).items()}
    return {name: _differences(executor, name, [1], aux, eps, use_forward_train).astype(dtype) for name in location}


def check_numeric_gradient(
    sym: Symbol,
    location: Any,
    aux_states: Any = None,
    numeric_eps: float | None = None,
    rtol: Any = None,
    atol: Any = None,
    grad_nodes: Any = None,
    use_forward_train: bool = True,
    ctx: Any = None,
    grad_stype_dict: Mapping[str, str] | None = None,
    dtype: Any = np.float32,
) -> None:
    """Assert that backward agrees with finite differences, for `grad_nodes`: names, or a dict of `grad_req`s."""
    names = sym.list_arguments() if grad_nodes is None else grad_nodes
    requests = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names, "write")
    executor = _bind(sym, location, aux_states, ctx, dtype, requests, grad_stype_dict)
    aux = {name: state.asnumpy() for name, state in executor.aux_dict.items()}
    before = {name: executor.grad_dict[name].asnumpy() for name in requests}
    # Unequal weights, since the plain sum of a softmax's outputs, for one, has no gradient.
    heads = [array(np.random.uniform(0.1, 1.1, out.shape), out.context, out.dtype) for out in executor.forward(True)]
    executor.backward(heads)
    weights = [head.asnumpy() for head in heads]
    for name, request in requests.items():
        found = executor.grad_dict[name].asnumpy()
        if request == "null":
            assert_almost_equal(before[name], found, 0, 0, (f"the gradient of {name} before", "after"))
            continue
        eps = numeric_eps or default_numeric_eps().get(found.dtype, 1)
        numeric = _differences(executor, name, weights, aux, eps, use_forward_train)
        found = found - before[name] if request == "add" else found
        assert_almost_equal(numeric, found, rtol, atol, (f"the numeric gradient of {name}", "backward's"))


def check_symbolic_forward(
    sym: Symbol,
    location: Any,
    expected: Any,
    rtol: Any = None,
    atol: Any = None,
    aux_states: Any = None,
    ctx: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[NDArray]:
    """Assert that an inference forward gives `expected`, and return the outputs."""
    outputs = _bind(sym, location, aux_states, ctx, dtype).forward(is_train=False)
    names = sym.list_outputs()
    wanted = [expected[name] for name in names] if isinstance(expected, Mapping) else expected
    for name, value, output in zip(names, wanted, outputs):
        assert_almost_equal(value, output, rtol, atol, (f"the expected {name}", "forward's"), equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Symbol,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: Any = None,
    atol: Any = None,
    aux_states: Any = None,
    grad_req: Any = "write",
    ctx: Any = None,
    grad_stypes: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, NDArray]:
    """Assert that backward gives the `expected` gradients, and return the gradients by name."""
    names = sym.list_arguments()
    wanted = _by_name(names, expected)
    given = dict.fromkeys(names, grad_req) if isinstance(grad_req, str) else _by_name(names, grad_req)
    requests = {name: given.get(name, "null") for name in wanted}
    executor = _bind(sym, location, aux_states, ctx, dtype, requests, grad_stypes)
    before = {name: executor.grad_dict[name].asnumpy() for name in wanted}
    outputs = executor.forward(is_train=True)
    if isinstance(out_grads, Mapping):
        out_grads = [out_grads[name] for name in sym.list_outputs()]
    heads = [out_grads] if isinstance(out_grads, NDArray) else [] if out_grads is None else out_grads
    executor.backward([_placed(head, output.context, output.dtype) for head, output in zip(heads, outputs)])
    for name, request in requests.items():
        found = executor.grad_dict[name].asnumpy()
        assert_almost_equal(
            before[name] if request == "null" else wanted[name],
            found - before[name] if request == "add" else found,
            rtol,
            atol,
            (f"the expected gradient of {name}", "backward's"),
            equal_nan,
        )
    return {name: executor.grad_dict[name] for name in wanted}


def check_consistency(
    sym: Any,
    ctx_list: Sequence[Mapping[str, Any]],
    scale: float = 1.0,
    grad_req: Any = "write",
    arg_params: Mapping[str, Any] | None = None,
    aux_params: Mapping[str, Any] | None = None,
    rtol: Any = None,
    atol: Any = None,
    raise_on_err: bool = True,
    ground_truth: Mapping[str, Any] | None = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: Any = np.float64,
) -> dict[str, Any]:
    """Bind `sym` with each dict of `simple_bind` arguments, and hold all to the most precise, which is returned."""
    if len(ctx_list) < 2:
        raise ValueError("check_consistency needs at least two items in ctx_list.")
    symbols = [sym] * len(ctx_list) if isinstance(sym, Symbol) else sym
    executors = [
        each.simple_bind(grad_req=grad_req, **options) for each, options in zip(symbols, ctx_list, strict=True)
    ]
    by_precision = sorted(executors, key=lambda executor: -np.dtype(executor.outputs[0].dtype).itemsize)

    def draw(shape: Any) -> Any:
        values = np.random.uniform(-1, 1, shape) if use_uniform else np.random.standard_normal(shape)
        return (scale * values).astype(rand_type)

    args = {name: draw(value.shape) for name, value in executors[0].arg_dict.items()} | dict(arg_params or {})
    aux = dict.fromkeys(executors[0].aux_dict, 0) | dict(aux_params or {})
    heads = [draw(output.shape).astype(output.dtype) for output in by_precision[-1].outputs]
    for executor in executors:
        for name, target in (executor.arg_dict | executor.aux_dict).items():
            target[:] = (args | aux)[name]

    def results(executor: Executor, is_train: bool) -> dict[str, Any]:
        found = dict(zip(symbols[0].list_outputs(), executor.forward(is_train)))
        if is_train:
            executor.backward([_placed(head, out.context, out.dtype) for head, out in zip(heads, executor.outputs)])
            found |= {name: grad for name, grad in executor.grad_dict.items() if grad is not None}
        return {name: value.asnumpy() for name, value in found.items()}

    for is_train in (False,) if grad_req == "null" else (False, True):
        runs = [results(executor, is_train) for executor in by_precision]
        truth = dict(ground_truth or runs[0])
        for executor, run in zip(by_precision, runs):
            for name, value in run.items():
                names = (f"{name} on {executor.outputs[0].context} in {value.dtype}", "the reference")
                try:
                    assert_almost_equal(value, truth[name], *get_tols(value, truth[name], rtol, atol), names, equal_nan)
                except AssertionError as error:
                    if raise_on_err:
                        raise
                    print(error)
    return truth
