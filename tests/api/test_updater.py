import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oarlock_mx as mx
from oarlock_mx.optimizer import _states
from oarlock_mx.optimizer._base import _registry

BUILT_IN = [name for name, cls in _registry.classes.items() if cls.__module__.startswith("oarlock_mx")]
# It takes only matrices, and no weight decay.
BUILT_IN.remove("groupadagrad")


def updater_of(name):
    schedule = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.1)
    return mx.optimizer.get_updater(mx.optimizer.create(name, lr_scheduler=schedule, wd=0.1, multi_precision=True))


def step(updater, weights):
    mx.random.seed(0)
    updater([0, "b"], [weight * weight + 1 for weight in weights], weights)


@pytest.mark.parametrize("name", BUILT_IN)
def test_training_goes_on_exactly_from_saved_states(name, ctx):
    first, second = updater_of(name), updater_of(name)
    weights = [mx.nd.array([1, -2]), mx.nd.array([[0.5]], dtype="float16")]
    for _ in range(3):
        step(first, weights)
    second.set_states(first.get_states(dump_optimizer=True))
    copies = [weight.copy() for weight in weights]
    step(first, weights)
    step(second, copies)
    for weight, copy in zip(weights, copies):
        assert np.isfinite(weight.asnumpy()).all()
        np.testing.assert_array_equal(copy.asnumpy(), weight.asnumpy())


def test_a_users_states_keep_their_structure():
    first, second = updater_of("sgd"), updater_of("sgd")
    first.states = {0: {"seen": [1, 2.5, None], 3: ("text", True)}}
    second.set_states(first.get_states())
    assert second.states == first.states
    first.states[1] = object()
    with pytest.raises(TypeError, match="with a object in it"):
        first.get_states()


def test_states_of_another_optimizer_are_refused():
    with pytest.raises(mx.MXNetError, match="saved with Adam, but here there is SGD"):
        updater_of("sgd").set_states(updater_of("adam").get_states(dump_optimizer=True))


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_runs_no_code(protocol, tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(mx.MXNetError, match="this mkdir in a state"):
        updater_of("sgd").set_states(pickle.dumps({0: Folder()}, protocol))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("data", [b"\x80\x04}r\xff\xff\xff\xff.", b"\x80\x05\x96\0\0\0\0\0\1\0\0.", b"\x80\x04}"])
def test_an_absurd_pickle_is_refused_before_anything_is_allocated(data):
    with pytest.raises(mx.MXNetError, match="truncated or damaged"):
        updater_of("sgd").set_states(data)


def saved_states():
    updater = updater_of("adam")
    step(updater, [mx.nd.ones(2), mx.nd.ones(1)])
    return updater.get_states(dump_optimizer=True)


@given(st.floats(0, 1, exclude_max=True))
def test_truncated_states_are_refused(fraction):
    data = saved_states()
    with pytest.raises(mx.MXNetError):
        updater_of("adam").set_states(data[: int(fraction * len(data))])


def test_states_that_do_not_fit_are_refused_at_their_first_use():
    updater = updater_of("adam")
    updater.set_states(saved_states())
    with pytest.raises(mx.MXNetError, match=r"state of weight 'b' has arrays of shapes \[\(1,\), \(1,\)\]"):
        step(updater, [mx.nd.ones(2), mx.nd.ones(3)])


def test_a_later_version_is_refused():
    data = saved_states()
    with pytest.raises(mx.MXNetError, match="version 3"):
        updater_of("adam").set_states(data[:16] + b"\3" + data[17:])


def test_a_gradient_of_another_shape_is_refused():
    with pytest.raises(mx.MXNetError, match=r"Weight 0 has shape \(2,\)"):
        updater_of("sgd")(0, mx.nd.ones(1), mx.nd.ones(2))


@pytest.mark.parametrize("name", ["sgd", "nag", "lars"])
def test_momentum_comes_before_the_float32_weight_but_files_keep_their_order(name):
    first, second = (
        mx.optimizer.get_updater(mx.optimizer.create(name, momentum=0.9, multi_precision=True)) for _ in "12"
    )
    weight = mx.nd.full(2, 5, dtype="float16")
    first(0, mx.nd.ones_like(weight), weight)
    momentum, master = first.states[0]
    assert abs(momentum.asnumpy()).max() < 2 < master.asnumpy().min()
    assert _states.from_bytes(first.get_states())["states"][0][0].asnumpy().tolist() == master.asnumpy().tolist()
    second.set_states(_states.to_bytes({"states": {0: (master, momentum)}}))
    assert second.states[0][1].asnumpy().tolist() == master.asnumpy().tolist()
