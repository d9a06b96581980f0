"""Branches and loops that are written once for symbols and arrays, under Oarlock or MXNet."""

import numpy as np

SHAPES = {"x": (4, 2, 3), "h": (2, 3), "w": (3, 3), "b": (3,), "n": (1,)}


def dense(F, data, w, b):
    return F.tanh(F.FullyConnected(data, w, b, num_hidden=3))


def branch(F, x, h, w, b, n):
    outside = x.sum(axis=0)
    return F.contrib.cond(n > 1, lambda: [dense(F, outside, w, b), h], lambda: [outside * h, outside])


def recurrence(F, x, h, w, b, n):
    scale = h * 2

    def step(row, states):
        state = dense(F, row + states[0], w, b)
        return [state, state * scale], [state, states[1] + states[0]]

    outputs, states = F.contrib.foreach(step, x, [F.zeros((2, 3)), h])
    return outputs + states


def counted(F, x, h, w, b, n):
    def step(i, state):
        state = dense(F, state + F.take(x, i).reshape((2, 3)), w, b) * h
        return state, [i + 1, state]

    rows, (count, state) = F.contrib.while_loop(lambda i, _: i < n, step, [F.zeros((1,)), h], max_iterations=4)
    # MXNet leaves the rows after the last step undefined.
    return [rows.slice_axis(axis=0, begin=0, end=1), count, state]


def nested(F, x, h, w, b, n):
    def inner(row, total):
        value = F.contrib.cond(row.sum() > 0, lambda: row * b, lambda: row + total)
        return value, total * 0.5 + value

    def outer(rows, state):
        values, total = F.contrib.foreach(inner, rows + state, b * 2)
        return total, dense(F, values, w, b)

    return list(F.contrib.foreach(outer, x, h))


PROGRAMS = [branch, recurrence, counted, nested]


def values_for(n):
    rng = np.random.RandomState(0)
    values = {name: rng.uniform(-1, 1, shape).astype("float32") for name, shape in SHAPES.items()}
    return {**values, "n": np.array([n], "float32")}


def head_for(mx, output):
    return mx.nd.array(np.cos(np.arange(output.size)).reshape(output.shape))


def as_symbol(mx, program):
    with mx.name.NameManager():
        return mx.sym.Group(program(mx.sym, *map(mx.sym.var, SHAPES)))


def run_symbol(mx, symbol, n):
    values = values_for(n)
    args = {name: mx.nd.array(values[name]) for name in symbol.list_arguments()}
    grads = {name: mx.nd.zeros(shape) for name, shape in SHAPES.items() if name != "n"}
    executor = symbol.bind(mx.current_context(), args, grads)
    outputs = executor.forward(is_train=True)
    executor.backward([head_for(mx, output) for output in outputs])
    return [output.asnumpy() for output in outputs], {name: grad.asnumpy() for name, grad in grads.items()}


def forward_only(mx, symbol, n):
    values = values_for(n)
    outputs = symbol.eval(**{name: mx.nd.array(values[name]) for name in symbol.list_arguments()})
    return [output.asnumpy() for output in outputs]


def run_arrays(mx, program, n):
    arrays = {name: mx.nd.array(value) for name, value in values_for(n).items()}
    for array in arrays.values():
        array.attach_grad()
    with mx.autograd.record():
        outputs = program(mx.nd, **arrays)
        total = sum((output * head_for(mx, output)).sum() for output in outputs)
    total.backward()
    grads = {name: array.grad.asnumpy() for name, array in arrays.items() if name != "n"}
    return [output.asnumpy() for output in outputs], grads
