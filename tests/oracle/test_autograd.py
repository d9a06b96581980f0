import numpy as np
import pytest


def differentiate(mx, expression, grad_req):
    rng = np.random.RandomState(0)
    x, w = (mx.nd.array(rng.rand(3, 4) + 0.5) for _ in range(2))
    x.attach_grad(grad_req)
    w.attach_grad(grad_req)
    for _ in range(2):
        with mx.autograd.record():
            y = eval(expression, {"mx": mx, "nd": mx.nd, "x": x, "w": w})
        y.backward(mx.nd.array(rng.rand(*y.shape), ctx=y.context, dtype=y.dtype))
    return [array.asnumpy() for array in (y, x.grad, w.grad)]


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize(
    "expression",
    [
        "nd.dot(x, w.T).tanh() * x.sum()",
        "x[1] * w[:, 1:2] + x[[0, 0, 2]]",
        "x.reshape(2, -1).copy() / w.reshape((2, 6)).detach()",
        "(x * w).astype('float64').as_in_context(mx.cpu(1)) ** 2",
        "nd.split(x, 2, axis=1)[1] + nd.BlockGrad(w)[:, :2]",
        "nd.SoftmaxOutput(x * w, nd.array([0, 1, 3]))",
        "nd.BatchNorm(x, w[0], w[1], nd.zeros(4), nd.ones(4), fix_gamma=False)",
        "(x > 1) * w + nd.moveaxis(x.expand_dims(0), 0, -1)[:, :, 0]",
    ],
)
def test_gradients(agree, expression, grad_req):
    agree(differentiate, expression, grad_req, tolerance=1e-4)


def use_function(mx):
    class Scaled(mx.autograd.Function):
        def forward(self, a, b):
            self.save_for_backward(a, b)
            return a * b, a + b

        def backward(self, product, total):
            a, b = self.saved_tensors
            return 2 * product * b + total, product * a

    a, b = mx.nd.array([1, 2]), mx.nd.array([3, 4])
    mx.autograd.mark_variables([a, b], [mx.nd.zeros(2), mx.nd.zeros(2)])
    with mx.autograd.record():
        product, total = Scaled()(a, b)
        with mx.autograd.pause():
            modes = [mx.autograd.is_recording(), mx.autograd.is_training()]
        with mx.autograd.predict_mode():
            modes += [mx.autograd.is_recording(), mx.autograd.is_training()]
    (alone,) = mx.autograd.grad(product, [a], retain_graph=True)
    mx.autograd.backward([product, total], [b, None])
    encoded = mx.nd.onehot_encode(mx.nd.array([2, 0]), mx.nd.ones((2, 3)))
    return modes, [array.asnumpy() for array in (alone, a.grad, b.grad, encoded)]


def test_function_and_modes(agree):
    agree(use_function)
