"""`np_shape`: true scalars and empty arrays in `nd` and `sym`."""

import json
import pickle
import threading

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx import autograd, gluon, nd, sym


def seen_by_a_thread():
    seen = []
    thread = threading.Thread(target=lambda: seen.append(mx.is_np_shape()))
    thread.start()
    thread.join(10)
    return seen[0]


def test_the_mode_belongs_to_a_thread_unless_it_is_set_for_all():
    with mx.np_shape():
        with mx.np_shape(False):
            assert not mx.is_np_shape()
        assert mx.is_np_shape()
        assert not seen_by_a_thread()
    assert mx.set_np_shape(2) is False
    try:
        assert seen_by_a_thread()
    finally:
        assert mx.set_np_shape(False) is True
    assert not mx.is_np_shape()
    assert not seen_by_a_thread()


def test_a_decorated_class_runs_all_its_members_in_the_mode():
    class Base:
        def inherited(self):
            return mx.is_np_shape()

    @mx.use_np_shape
    class Derived(Base):
        fixed = staticmethod(mx.is_np_shape)
        asked = property(lambda self: mx.is_np_shape())

    assert [Derived().inherited(), Derived.fixed(), Derived().asked, Base().inherited()] == [True, True, True, False]


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nd.ones(()) * nd.array(2) + np.array(1.0), ()),
        (lambda: nd.ones(3)[1], ()),
        (lambda: nd.ones(1).reshape(()), ()),
        (lambda: nd.random.uniform(shape=()), ()),
        (lambda: nd.random.uniform(), (1,)),
        (lambda: nd.ones(3).sum(), (1,)),
        (lambda: nd.ones(()).sum(), (1,)),
        (lambda: nd.slice(nd.ones(3), begin=(1,), end=(1,)), (0,)),
        (lambda: nd.tile(nd.ones((2, 3)), reps=(0, 1)), (0, 3)),
        (lambda: nd.ones(()).shape_array(), (0,)),
        (lambda: sym.zeros((0, 2)).eval()[0], (0, 2)),
        (lambda: (sym.ones((-1, 2)) + sym.ones((3, 2))).eval()[0], (3, 2)),
    ],
)
@mx.use_np_shape
def test_shapes_are_those_of_mxnet(make, shape):
    assert make().asnumpy().shape == shape


def test_a_remembered_call_keeps_to_its_own_mode():
    with mx.np_shape():
        assert nd.tile(nd.ones(2), reps=(0,)).shape == (0,)
        assert nd.ones(()).shape == ()
    assert nd.ones(()).shape == (1,)
    with pytest.raises(mx.MXNetError, match="positive"):
        nd.tile(nd.ones(2), reps=(0,))


@mx.use_np_shape
def test_inference_tells_empty_from_unknown():
    output = sym.relu(sym.var("x"))
    assert output.infer_shape_partial()[1] == [None]
    assert output.infer_shape_partial(x=(-1, 0))[1] == [(-1, 0)]
    assert output.infer_shape(x=())[1] == [()]
    assert output.simple_bind(mx.cpu(), x=(0, 2)).forward()[0].shape == (0, 2)


def test_a_symbol_file_keeps_both_meanings_of_zero():
    unknown = sym.var("unknown", shape=(0, 2)) + sym.zeros((0, 2))
    with mx.np_shape():
        both = sym.Group([unknown, sym.var("empty", shape=(0, 2)), sym.ones(())])
    assert "is_np_shape" in json.loads(both.tojson())["attrs"]
    assert "is_np_shape" not in json.loads(unknown.tojson())["attrs"]
    loaded = pickle.loads(pickle.dumps(both))
    with mx.np_shape():
        assert loaded.infer_shape_partial()[1] == [(-1, 2), (0, 2), ()]


def test_an_array_file_keeps_a_scalar(tmp_path):
    with mx.np_shape():
        nd.save(tmp_path / "a", [nd.array(3), nd.zeros((0, 2))])
        assert [each.shape for each in nd.load(tmp_path / "a")] == [(), (0, 2)]
    assert nd.load(tmp_path / "a")[0].asnumpy().tolist() == [3]


@pytest.mark.parametrize("hybridized", [False, True])
@mx.use_np_shape
def test_a_block_trains_with_deferred_shapes_and_a_scalar_parameter(hybridized):
    class Net(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.recurrent = gluon.rnn.GRU(3)
            self.scale = self.params.get("scale", shape=(), init=mx.init.Constant(2))

        def hybrid_forward(self, F, x, scale):
            return F.broadcast_mul(self.recurrent(x), scale)

    net = Net()
    assert net.recurrent.l0_i2h_weight.shape == (9, -1)
    net.initialize()
    net.hybridize(hybridized)
    with autograd.record():
        output = net(nd.ones((2, 4, 5)))
    output.backward()
    gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}).step(1)
    assert net.scale.data().shape == ()
    assert net.scale.data().asscalar() == pytest.approx(2 - output.sum().asscalar() / 2, abs=1e-5)
