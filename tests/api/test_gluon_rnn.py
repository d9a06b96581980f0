"""What MXNet on a CPU cannot vouch for: the options that it heeds only on a GPU, dropout's masks, and inference."""

import copy

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx import gluon, nd
from oarlock_mx.gluon import rnn
from oarlock_mx.gluon.contrib.rnn import LSTMPCell, VariationalDropoutCell
from tests.support.compare import assert_close


def ready(block, hybrid=False):
    mx.random.seed(0)
    block.initialize(mx.init.Normal(0.7))
    block.hybridize(hybrid)
    return block


def sequences(steps=4, batch=3, features=2):
    return nd.array(np.random.default_rng(0).normal(size=(steps, batch, features)))


def results_and_gradients(run, block):
    with mx.autograd.record():
        outputs, states = run()
        loss = (outputs * outputs).sum() + sum(state.sum() for state in states)
    loss.backward()
    return outputs.asnumpy(), [parameter.grad().asnumpy() for parameter in block.collect_params().values()]


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("kind", [rnn.RNN, rnn.LSTM, rnn.GRU])
def test_sequence_lengths_act_as_in_unrolled_cells_whatever_the_padding_holds(kind, hybrid):
    layer = ready(kind(3, 2, bidirectional=True, use_sequence_length=True), hybrid)
    x, lengths = sequences(), nd.array([4, 1, 2], dtype="int32")
    spoilt = nd.SequenceMask(x, lengths, use_sequence_length=True, value=np.nan)
    fused = results_and_gradients(lambda: layer(spoilt, layer.begin_state(3), lengths), layer)
    cells = layer._unfuse()
    assert_close(fused, results_and_gradients(lambda: cells.unroll(4, x, None, "TNC", True, lengths), layer), 1e-4)


def test_a_projection_trains_as_the_projected_cell_does():
    layer = ready(rnn.LSTM(5, projection_size=3, input_size=2, prefix="a_"))
    shared = gluon.ParameterDict("a_l0_")
    shared.update(layer.params)
    cell, x = LSTMPCell(5, 3, params=shared), sequences()
    fused = results_and_gradients(lambda: layer(x, layer.begin_state(3)), layer)
    assert_close(fused, results_and_gradients(lambda: cell.unroll(4, x, None, "TNC", True), layer), 1e-4)


def test_the_memory_is_clipped_at_every_step():
    layer, x = ready(rnn.LSTM(3, state_clip_min=-0.1, state_clip_max=0.2)), sequences() * 3
    outputs, (_, memory) = layer(x, layer.begin_state(3))
    assert_close([memory.min().asscalar(), memory.max().asscalar()], [-0.1, 0.2], 1e-6)
    assert np.tanh(-0.1) <= outputs.min().asscalar() < outputs.max().asscalar() <= np.tanh(0.2)


@pytest.mark.parametrize("clips", [False, True])
def test_a_nan_in_the_memory_is_clipped_only_on_request(clips):
    layer = ready(rnn.LSTM(3, state_clip_min=-1, state_clip_max=1, state_clip_nan=clips))
    outputs, _ = layer(sequences(), [nd.zeros((1, 3, 3)), nd.full((1, 3, 3), np.nan)])
    assert np.isfinite(outputs.asnumpy()).all() == clips


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("drop_states", [0, 0.5])
def test_variational_masks_last_for_one_sequence(hybrid, drop_states):
    inner = VariationalDropoutCell(rnn.GRUCell(20), drop_states=drop_states, drop_outputs=0.5)
    cell, x = ready(rnn.ResidualCell(inner), hybrid), sequences(features=20)
    with mx.autograd.train_mode():
        first, second = ((cell.unroll(4, x, None, "TNC", True)[0] == x).asnumpy() for _ in range(2))
        cell.reset()
        states = cell.begin_state(nd.zeros, batch_size=3)
        stepped = [(cell(step, states)[0] == step).asnumpy() for step in x]
    assert 0.2 < first.mean() < 0.8
    assert (first == first[0]).all()
    assert (first != second).any()
    assert (stepped == stepped[0]).all()


@pytest.mark.parametrize("hybrid", [False, True])
def test_zoneout_repeats_the_output_before(hybrid):
    cell = ready(rnn.ZoneoutCell(rnn.RNNCell(50), zoneout_outputs=0.5), hybrid)
    with mx.autograd.train_mode():
        outputs = cell.unroll(4, sequences(), None, "TNC", True)[0].asnumpy()
    assert 0.3 < (outputs[1:] == outputs[:-1]).mean() < 0.7
    assert (outputs[-1] == 0).mean() < 0.2


def test_one_hybridized_layer_serves_any_batch_with_or_without_states():
    net = gluon.nn.HybridSequential()
    net.add(layer := rnn.GRU(3, bidirectional=True), gluon.nn.Dense(2, flatten=False))
    ready(net, True)(sequences())
    for x in (sequences(2, 1), sequences(5, 4)):
        outputs, _ = layer(x, layer.begin_state(x.shape[1]))
        assert_close(layer(x).asnumpy(), outputs.asnumpy(), 1e-6)
        assert_close(copy.deepcopy(net)(x).asnumpy(), net[1](outputs).asnumpy(), 1e-5)


def test_a_channels_last_cell_computes_what_a_channels_first_one_does():
    first = ready(gluon.contrib.rnn.Conv2DLSTMCell((2, 5, 4), 3, 2, 3))
    last = ready(gluon.contrib.rnn.Conv2DLSTMCell((5, 4, 2), 3, 2, 3, conv_layout="NHWC"))
    for name in ("i2h_weight", "h2h_weight"):
        getattr(last, name).set_data(getattr(first, name).data().transpose((0, 2, 3, 1)))
    x = sequences(features=40).reshape(4, 3, 2, 5, 4)
    expected = first.unroll(3, x, merge_outputs=True)[0].transpose((0, 1, 3, 4, 2))
    assert_close(
        last.unroll(3, x.transpose((0, 1, 3, 4, 2)), merge_outputs=True)[0].asnumpy(), expected.asnumpy(), 1e-5
    )


def test_a_cast_layer_makes_states_of_its_dtype():
    net = gluon.nn.HybridSequential()
    net.add(rnn.LSTM(3))
    ready(net, True).cast("float64")
    assert net(sequences().astype("float64")).dtype == np.float64


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda x, state: mx.sym.concat(x, state, state, dim=1), (5, 9)),
        (lambda x, state: mx.sym.stack(state, x), (2, 5, 3)),
        (lambda x, state: x.reshape(-1) + state.reshape(-1), (15,)),
        (lambda x, state: x.T + state.T, (3, 5)),
        # Several batch sizes would do for these.
        (lambda x, state: mx.sym.concat(x, state, dim=0), (0, 3)),
        (lambda x, state: mx.sym.broadcast_add(x, state), ()),
        (lambda x, state: x + state.slice(begin=(None,), end=(None,), step=(2,)), (5, 3)),
    ],
)
def test_a_batch_size_is_inferred_only_where_one_alone_fits(use, expected):
    state = mx.sym.var("state", shape=(0, 3))
    whole = use(mx.sym.var("x"), state)
    arguments, (output,), _ = whole.infer_shape_partial(x=(5, 3))
    assert output == expected
    assert arguments[whole.list_arguments().index("state")] == ((0, 3) if expected in ((), (0, 3), (5, 3)) else (5, 3))


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("ready(rnn.LSTM(3))(x, [nd.zeros((1, 3, 3))])", ValueError, "takes 2 state"),
        ("ready(rnn.GRU(3, input_size=2))(x, nd.zeros((1, 4, 3)))", ValueError, r"state of \(1, 3, 3\)"),
        ("ready(rnn.GRU(3))(x[0])", ValueError, "layout TNC"),
        ("ready(rnn.GRU(3, use_sequence_length=True))(x)", TypeError, "sequence_length"),
        ("ready(rnn.LSTM(3, state_clip_max=1))(x)", mx.MXNetError, "lstm_state_clip_min"),
        ("ready(rnn.GRUCell(3)).unroll(4, x)", ValueError, "4 steps, but got 3"),
        ("ready(rnn.GRUCell(3))(x[0], nd.zeros((3, 3)))", ValueError, "list of 1 state"),
        ("rnn.ResidualCell(rnn.GRUCell(3)).base_cell.begin_state(1)", ValueError, "inside a modifier"),
        ("rnn.ZoneoutCell(rnn.BidirectionalCell(rnn.GRUCell(1), rnn.GRUCell(1)))", TypeError, "cannot take a step"),
        ("gluon.contrib.rnn.Conv2DGRUCell((1, 4, 4), 2, 3, 2)", ValueError, "odd"),
    ],
)
def test_errors_say_what_is_wrong(expression, error, words):
    with pytest.raises(error, match=words):
        eval(expression, globals() | {"x": sequences()})


def test_rnn_unroll_makes_a_variable_for_each_step():
    outputs, _ = mx.rnn.rnn_unroll(mx.rnn.RNNCell(2), 2, input_prefix="word_")
    assert {"word_t0_data", "word_t1_data"} < set(outputs[-1].list_arguments())
