import numpy as np
import pytest

import oarlock_mx as mx
from tests.oracle.test_detection_data import assert_same_distributions


def test_the_sparseness_penalty_over_two_steps(agree):
    def run(mx, data):
        net = mx.sym.IdentityAttachKLSparseReg(mx.sym.var("x"), sparseness_target=0.2, penalty=0.5, name="kl")
        executor, results = net.simple_bind(mx.cpu(), x=data.shape), [net.list_auxiliary_states()]
        executor.aux_arrays[0][:] = 0
        for _ in range(2):
            executor.forward(is_train=True, x=data)
            executor.backward(mx.nd.ones(data.shape))
            results += [array.asnumpy() for array in executor.outputs + executor.grad_arrays + executor.aux_arrays]
        return results

    agree(run, np.random.default_rng(0).uniform(0.1, 0.9, (3, 4)))


def test_batch_norm_with_relu(agree):
    def run(mx, data):
        x, (gamma, beta, mean, var) = mx.nd.array(data), (mx.nd.array([1, 2, 0.5]) for _ in range(4))
        x.attach_grad()
        with mx.autograd.record():
            y = mx.nd.contrib.BatchNormWithReLU(x, gamma, beta - 1, mean, var, fix_gamma=False)
        y.backward(x)
        net = mx.sym.contrib.BatchNormWithReLU(mx.sym.var("x"), name="bn")
        return y.asnumpy(), x.grad.asnumpy(), mean.asnumpy(), net.list_arguments(), net.list_auxiliary_states()

    agree(run, np.random.default_rng(0).normal(size=(2, 3, 4, 4)), tolerance=1e-4)


def test_filling(agree):
    def run(mx):
        arrays = mx.nd.ones((2, 3)), mx.nd.ones(2, dtype="float16")
        filled = mx.nd.fill_element_0index(arrays[0], mx.nd.array([5, 6]), mx.nd.array([2, 0]))
        return mx.nd.reset_arrays(*arrays, num_arrays=2), [array.asnumpy() for array in (filled, *arrays)]

    agree(run)


def test_zipfian_candidates(mxnet, agree):
    def draws(mx):
        mx.random.seed(0)
        unique, tries = (each.asnumpy() for each in mx.nd._internal._sample_unique_zipfian(30, shape=(900, 9)))
        assert all(len(set(row)) == 9 for row in unique)
        repeated = mx.nd.contrib.rand_zipfian(mx.nd.array([3]), 900, 30)[0].asnumpy()
        return np.column_stack([unique[:, 0], unique[:, -1], tries, repeated]).astype(float)

    def expectations(mx):
        symbols = mx.sym.Group(mx.sym.contrib.rand_zipfian(mx.sym.var("x"), 500, 3))
        classes, true, drawn = (each.asnumpy() for each in symbols.eval(x=mx.nd.array([2, 0])))
        return true, drawn[np.unique(classes, return_index=True)[1]], str(classes.dtype), str(drawn.dtype)

    assert_same_distributions(draws(mx), mxnet(draws), [0] * 4)
    agree(expectations)


@pytest.mark.parametrize("zoom", [{}, {"zoom_in": True}, {"zoom_out": True}])
def test_rotation(agree, zoom):
    def run(mx, images, zoom):
        T, images = mx.gluon.data.vision.transforms, mx.nd.array(images)
        steps = (
            T.Rotate(-130, **zoom),
            T.RandomRotation((20, 20.00001), **zoom),
            T.RandomRotation((1, 9), rotate_with_proba=0),
        )
        return [step(x).asnumpy() for step in steps for x in (images, images[0])]

    agree(run, np.random.default_rng(0).random((2, 3, 5, 8)), zoom, tolerance=1e-4)


def test_names_and_shapes_of_image_and_channels_last_layers(agree):
    def run(mx):
        nn, T = mx.gluon.nn, mx.gluon.data.vision.transforms
        net = nn.HybridSequential(prefix="net_")
        with net.name_scope():
            net.add(
                T.CropResize(0, 1, 9, 8, (7, 6), 1), T.RandomFlipLeftRight(), T.RandomHue(0.1), T.RandomLighting(0.1)
            )
        names = net(mx.sym.var("x")).get_internals().list_outputs()
        layers = (
            nn.Conv2D(8, (2, 3), groups=2, in_channels=4, layout="NHWC"),
            nn.Conv2DTranspose(8, 3, in_channels=4, layout="NHWC"),
        )
        shapes = [layer(mx.sym.var("x")).infer_shape(x=(1, 5, 6, 4)) for layer in layers]
        return names, shapes, [layer.weight.shape for layer in layers]

    agree(run)


def test_a_name_may_follow_the_attributes(agree):
    def run(mx):
        x = mx.sym.var("x")
        return [
            net.name for net in (mx.sym.BlockGrad(x, "a"), mx.sym.Activation(x, "relu", "b"), mx.sym.clip(x, 0, 1, "c"))
        ]

    agree(run)
