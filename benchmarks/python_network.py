"""A network whose time is in a custom operator written in plain Python, which holds the interpreter as it runs."""

import math

import numpy as np

WIDTH = 2048


def build(mx):
    class Swish(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            values = [[x / (1 + math.exp(-x)) for x in row] for row in in_data[0].asnumpy().tolist()]
            self.assign(out_data[0], req[0], mx.nd.array(np.array(values, "float32")))

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            def slope(x):
                gate = 1 / (1 + math.exp(-x))
                return gate * (1 + x * (1 - gate))

            rows = zip(in_data[0].asnumpy().tolist(), out_grad[0].asnumpy().tolist())
            values = [[slope(x) * grad for x, grad in zip(*row)] for row in rows]
            self.assign(in_grad[0], req[0], mx.nd.array(np.array(values, "float32")))

    @mx.operator.register("python_swish")
    class SwishProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Swish()

    net = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=32)
    net = mx.sym.Custom(mx.sym.FullyConnected(net, num_hidden=WIDTH), op_type="python_swish")
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=10), name="softmax")
