"""Custom operators for tests."""

import functools
import itertools

import numpy as np

import oarlock_mx as mx

_numbers = itertools.count()


def define(forward, backward, need_top_grad=True, arguments=("data",), outputs=("output",), aux=(), **rules):
    """Register an operator from its methods, and return the function that makes its symbol. None is a default."""
    methods = {name: method for name, method in (("forward", forward), ("backward", backward)) if method}
    operator = type("Op", (mx.operator.CustomOp,), methods)
    description = {
        "need_top_grad_": need_top_grad,
        "__init__": lambda prop: None,
        "list_arguments": lambda prop: arguments,
        "list_outputs": lambda prop: outputs,
        "list_auxiliary_states": lambda prop: aux,
        "create_operator": lambda prop, ctx, shapes, dtypes: operator(),
        **{name: rule for name, rule in rules.items() if rule},
    }
    op_type = f"defined{next(_numbers)}"
    mx.operator.register(op_type)(type("Prop", (mx.operator.CustomOpProp,), description))
    return functools.partial(mx.sym.Custom, op_type=op_type)


def passing_through(visit):
    """An identity that calls `visit(phase, number of this instance's forward, data)`."""

    def forward(op, is_train, req, in_data, out_data, aux):
        op.calls = getattr(op, "calls", 0) + 1
        visit("forward", op.calls, in_data[0])
        op.assign(out_data[0], req[0], in_data[0])

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        visit("backward", op.calls, in_data[0])
        op.assign(in_grad[0], req[0], out_grad[0])

    return define(forward, backward)


def noisy_gain():
    """Scales its input by a gain that depends on `np.random`, `mx.random`, its instance and an auxiliary state."""

    def forward(op, is_train, req, in_data, out_data, aux):
        op.calls = getattr(op, "calls", 0) + 1
        aux[0][:] = 0.9 * aux[0] + 0.1 * in_data[0].mean()
        op.gain = 1 + 0.1 * (mx.nd.random.uniform() + aux[0] + np.random.rand() + 1 / op.calls)
        op.assign(out_data[0], req[0], in_data[0] * op.gain)

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        op.assign(in_grad[0], req[0], out_grad[0] * op.gain)

    return define(forward, backward, aux=["level"], infer_shape=lambda prop, given: (given, given, [(1,)]))
