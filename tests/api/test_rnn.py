"""`mx.rnn`. tests/oracle compares its names and numbers with MXNet's."""

import numpy as np
import pytest

import oarlock_mx as mx


def stacked():
    stack = mx.rnn.SequentialRNNCell()
    stack.add(mx.rnn.ZoneoutCell(mx.rnn.LSTMCell(12), 0.05, 0.05))
    stack.add(mx.rnn.DropoutCell(0.05))
    stack.add(mx.rnn.ResidualCell(mx.rnn.GRUCell(12)))
    return stack


@pytest.mark.parametrize("make_cell", [stacked, lambda: mx.rnn.FusedRNNCell(12, 2)], ids=["stacked", "fused"])
def test_a_language_model_learns_to_count_in_buckets_on_two_shards(make_cell):
    cell = make_cell()
    sentences = [[(start + step) % 6 + 1 for step in range(length)] for start in range(24) for length in (3, 5)]

    def network(length):
        words = mx.sym.Embedding(mx.sym.Variable("data"), input_dim=7, output_dim=8, name="words")
        hidden = cell.unroll(length, words, merge_outputs=True)[0].reshape((-1, 12))
        scores = mx.sym.FullyConnected(hidden, num_hidden=7, name="scores")
        label = mx.sym.Variable("softmax_label").reshape(-1)
        return mx.sym.SoftmaxOutput(scores, label, use_ignore=True, ignore_label=0), ["data"], ["softmax_label"]

    mx.random.seed(0)
    batches = mx.rnn.BucketSentenceIter(sentences, 8, invalid_label=0)
    module = mx.mod.BucketingModule(network, batches.default_bucket_key, context=[mx.cpu(0), mx.cpu(1)])
    metric = mx.metric.Perplexity(0)
    settings = {"optimizer": "adam", "optimizer_params": {"learning_rate": 0.05}, "initializer": mx.init.Xavier()}
    module.fit(batches, eval_metric=metric, num_epoch=8, **settings)
    assert module.score(batches, metric)[0][1] < 1.2


def test_zoneout_keeps_the_old_value_as_often_as_asked(ctx):
    cell = mx.rnn.ZoneoutCell(mx.rnn.RNNCell(50), zoneout_outputs=0.3, zoneout_states=0.6)
    output, states = cell(mx.sym.Variable("data"), cell.begin_state(func=mx.sym.ones))
    executor = mx.sym.Group([output, *states]).simple_bind(ctx, data=(100, 2))
    executor.arg_dict["rnn_i2h_bias"][:] = 0.5
    kept = [(result.asnumpy() == old).mean() for result, old in zip(executor.forward(is_train=True), (0, 1))]
    assert kept == pytest.approx([0.3, 0.6], abs=0.05)


def test_states_can_be_inputs_through_any_nesting():
    states = stacked().begin_state(func=mx.sym.Variable)
    assert [state.name for state in states] == ["lstm_begin_state_0", "lstm_begin_state_1", "gru_begin_state_0"]


def test_every_unknown_word_gets_one_number_that_no_other_word_has():
    encoded, vocabulary = mx.rnn.encode_sentences([["a", "x", "y", "b"]], {"a": 0, "b": 1}, unknown_token="?")
    assert (encoded, vocabulary) == ([[0, 2, 2, 1]], {"a": 0, "b": 1, "?": 2})


DATA = mx.sym.Variable("data")
MISTAKES = {
    "lacks 'x'": lambda: mx.rnn.encode_sentences([["x"]], {"a": 0}),
    "Pass buckets=": lambda: mx.rnn.BucketSentenceIter([[1, 2]], 4),
    "told of 3 steps": lambda: mx.rnn.GRUCell(2).unroll(3, [DATA]),
    "T for time": lambda: mx.rnn.GRUCell(2).unroll(3, DATA, layout="NC"),
    "list of 2 state": lambda: mx.rnn.LSTMCell(2)(DATA, [DATA]),
    "inside a modifier": lambda: mx.rnn.ResidualCell(mx.rnn.GRUCell(2)).base_cell.begin_state(),
    "needs the array 'gru_i2h_weight'": lambda: mx.rnn.GRUCell(2).unpack_weights({}),
    "7 values are not": lambda: mx.rnn.FusedRNNCell(2).unpack_weights({"lstm_parameters": mx.nd.array(np.ones(7))}),
    "unfuse": lambda: mx.rnn.FusedRNNCell(2)(DATA, []),
    "must be odd": lambda: mx.rnn.ConvLSTMCell((1, 2, 4, 4), 3, h2h_kernel=(2, 2)),
}


@pytest.mark.parametrize("advice", MISTAKES)
def test_a_mistake_is_named(advice):
    with pytest.raises((ValueError, KeyError, RuntimeError), match=advice):
        MISTAKES[advice]()
