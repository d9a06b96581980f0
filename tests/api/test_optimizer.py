import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_jobs.spec.arguments import describe_optimizer
from tests.support import jobs
from tests.support.compare import assert_close
from tests.support.training import fit

BUILT_IN = sorted(set(mx.optimizer.__all__) - {"Optimizer", "Updater", "contrib", "create", "get_updater", "register"})


def after(optimizer, start, grads):
    updater, weight = mx.optimizer.get_updater(optimizer), mx.nd.array(start)
    for grad in grads:
        updater(0, mx.nd.array(grad), weight)
    return weight.asnumpy()


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_optimizer_travels_as_a_name_and_options(name):
    optimizer = mx.optimizer.create(name, learning_rate=0.3, wd=0.1)
    sent_name, options = describe_optimizer(optimizer)
    assert vars(mx.optimizer.create(sent_name, **options)) == vars(optimizer)


@pytest.mark.parametrize("name", sorted(set(BUILT_IN) - {"Test", "SGLD"}))
def test_each_optimizer_descends(name, ctx):
    updater, weight = mx.optimizer.get_updater(mx.optimizer.create(name, learning_rate=0.1)), mx.nd.array([1, -2])
    for _ in range(5):
        updater(0, weight.copy(), weight)
    assert (abs(weight.asnumpy()) < [1, 2]).all()


@pytest.mark.parametrize("rate", [0, 0.1])
@pytest.mark.parametrize("name", BUILT_IN)
def test_zeros_give_no_nan(name, rate):
    assert np.isfinite(after(mx.optimizer.create(name, learning_rate=rate), [0, 0], [[0, 0]] * 2)).all()


@pytest.mark.parametrize("name", ["rmsprop", "lbsgd", "sgld"])
def test_a_model_job_with_an_untuned_optimizer_does_not_depend_on_the_shards(name, ctx):
    one, two = (fit(jobs.classifier(), jobs.rows(), 8, optimizer=name, shards=shards).params for shards in (1, 2))
    assert_close(one, two, 1e-4)
    assert one["layer_bias"].any()


def test_sgld_adds_seeded_noise_whose_variance_is_the_rate(ctx):
    def moved():
        mx.random.seed(3)
        return after(mx.optimizer.SGLD(learning_rate=0.25), np.zeros(20000), [np.full(20000, 8)])

    assert (moved().mean(), moved().var()) == pytest.approx((-1, 0.25), abs=0.02)
    np.testing.assert_array_equal(moved(), moved())


def test_dcasgd_without_compensation_is_sgd_with_momentum():
    start, *grads = np.random.default_rng(0).normal(size=(5, 3))
    options = {"momentum": 0.9, "wd": 0.1}
    plain = after(mx.optimizer.SGD(**options), start, grads)
    assert_close(after(mx.optimizer.DCASGD(lamda=0, **options), start, grads), plain)


def test_half_precision_is_updated_in_float32(ctx):
    weight = mx.nd.ones(2, dtype="float16")
    mx.optimizer.get_updater(mx.optimizer.Adam(learning_rate=0.5))(0, weight.zeros_like(), weight)
    assert weight.asnumpy().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("name", "options"),
    [("lbsgd", {"warmup_strategy": "cubic"}), ("lbsgd", {"batch_scale": 0}), ("rmsprop", {"gamma1": 2})],
)
def test_bad_options_are_named(name, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        mx.optimizer.create(name, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in BUILT_IN),
        *((name, {"momentum": 0.9}) for name in ("SGD", "NAG", "LARS", "LBSGD", "DCASGD")),
        ("RMSProp", {"centered": True}),
    ],
    ids=str,
)
@pytest.mark.parametrize(("size", "rescale"), [(1e-3, 1), (1e-5, 1), (3e4, 1e-9)])
def test_only_the_weight_is_rounded_to_half_precision(name, options, size, rescale, ctx):
    def run(dtype):
        mx.random.seed(0)
        optimizer = mx.optimizer.create(name, learning_rate=0.01, rescale_grad=rescale, **options)
        updater, weight = mx.optimizer.get_updater(optimizer), mx.nd.array([1, -0.01, 1e-4], dtype="float16")
        for _ in range(8):
            weight = weight.astype(dtype)
            updater(0, mx.nd.array([size, -size, size / 3], dtype="float16").astype(dtype), weight)
            weight = weight.astype("float16")
        return weight.asnumpy()

    np.testing.assert_array_equal(run("float16"), run("float32"))


def test_adam_takes_steps_of_its_rate_on_a_half_precision_weight():
    updater, weight = mx.optimizer.get_updater(mx.optimizer.Adam(0.01)), mx.nd.ones(1, dtype="float16")
    for _ in range(20):
        updater(0, mx.nd.full(1, 1e-3, dtype="float16"), weight)
    assert weight.asscalar() == pytest.approx(0.8, abs=0.006)


def test_a_kvstore_rescales_a_sum_that_half_precision_cannot_hold():
    store, weight = mx.kv.create(), mx.nd.zeros(1, dtype="float16")
    store.init(0, weight)
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1, rescale_grad=2**-16))
    store.pushpull(0, [mx.nd.full(1, 2**15, dtype="float16")] * 4, weight)
    assert weight.asscalar() == -2
