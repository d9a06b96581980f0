import pytest

import oarlock_mx as mx
from tests.support.compare import assert_close

CELLS = [
    "RNNCell(4)",
    "RNNCell(3, 'relu', prefix='a_')",
    "LSTMCell(3)",
    "GRUCell(3)",
    "stack(LSTMCell(3, 'a_'), DropoutCell(0), GRUCell(4, 'b_'), ResidualCell(RNNCell(4)))",
    "stack(LSTMCell(4, 'a_', shared), LSTMCell(4, 'b_', shared))",
    "BidirectionalCell(LSTMCell(3, 'l_'), GRUCell(2, 'r_'))",
    "ResidualCell(BidirectionalCell(GRUCell(2, 'l_'), GRUCell(2, 'r_')))",
    "ZoneoutCell(LSTMCell(3))",
    "FusedRNNCell(3, 2, get_next_state=True)",
    "FusedRNNCell(3, 2, 'gru', bidirectional=True)",
    "stack(FusedRNNCell(3, mode='rnn_tanh'), GRUCell(2))",
    "FusedRNNCell(3, 2, 'rnn_relu', bidirectional=True).unfuse()",
]


def unrolled(mx, recipe, layout, merge, listed, trains=True):
    import zlib

    import numpy as np

    def stack(*cells):
        whole = mx.rnn.SequentialRNNCell()
        for cell in cells:
            whole.add(cell)
        return whole

    def flat(nested):
        return [nested] if isinstance(nested, mx.sym.Symbol) else [item for part in nested for item in flat(part)]

    def values(name, shape):
        return mx.nd.array(np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape) / 2)

    with mx.name.NameManager():
        cell = eval(recipe, {**vars(mx.rnn), "stack": stack, "shared": mx.rnn.RNNParams("shared_")})
        shapes = (
            {f"x{step}": (2, 4) for step in range(3)} if listed else {"x": (2, 3, 4) if layout == "NTC" else (3, 2, 4)}
        )
        inputs = [mx.sym.Variable(name) for name in shapes]
        outputs, states = cell.unroll(3, inputs if listed else inputs[0], layout=layout, merge_outputs=merge)
        symbols = flat([outputs, states])
        # The last output is also a state, and MXNet loses a head gradient of an output that is listed twice.
        net = mx.sym.Group(list({symbol.list_outputs()[0]: symbol for symbol in symbols}.values()))
    executor = net.simple_bind(mx.cpu(), **shapes)
    for name, array in executor.arg_dict.items():
        array[:] = values(name, array.shape)
    results = [output.asnumpy() for output in executor.forward(is_train=trains)]
    if trains:
        executor.backward([values(str(at), result.shape) for at, result in enumerate(results)])
    groups = [executor.grad_dict if trains else {}]
    if "shared" not in recipe:
        groups += [unpacked := cell.unpack_weights(executor.arg_dict), cell.pack_weights(unpacked)]
    arrays = [{name: group[name].asnumpy() for name in sorted(group)} for group in groups]
    names = [
        net.list_arguments(),
        [symbol.list_outputs() for symbol in symbols],
        cell.state_info,
        isinstance(outputs, list),
    ]
    return names, results, arrays


@pytest.mark.parametrize("recipe", CELLS)
@pytest.mark.parametrize(
    ("layout", "merge", "listed"),
    [("NTC", True, False), ("TNC", None, False), ("NTC", False, True), ("TNC", True, True)],
)
def test_names_values_gradients_and_unpacked_weights(agree, recipe, layout, merge, listed):
    agree(unrolled, recipe, layout, merge, listed)


def test_dropout_and_zoneout_outside_training(agree):
    agree(unrolled, "stack(ZoneoutCell(LSTMCell(3), 0.3, 0.4), DropoutCell(0.5))", "NTC", True, False, False)


def first_weights(mx, fused):
    cell = mx.rnn.FusedRNNCell(2, 2, forget_bias=3, bidirectional=True) if fused else mx.rnn.LSTMCell(2, forget_bias=3)
    module = mx.mod.Module(cell.unroll(3, mx.sym.Variable("data"), merge_outputs=True)[0], label_names=None)
    module.bind([("data", (2, 3, 4))])
    module.init_params(mx.init.Constant(0.5))
    return {name: array.asnumpy() for name, array in sorted(module.get_params()[0].items())}


@pytest.mark.parametrize("fused", [False, True])
def test_first_weights(agree, fused):
    agree(first_weights, fused)


def sentence_batches(mx, options):
    import random

    import numpy as np

    random.seed(0)
    np.random.seed(0)
    words = [random.choices("abcdefg", k=random.choice([2, 3, 3, 5, 5, 5, 9])) for _ in range(20)]
    sentences, vocabulary = mx.rnn.encode_sentences(words, invalid_label=2, start_label=1)
    batches = mx.rnn.BucketSentenceIter(sentences, 3, **options)
    seen = [vocabulary, batches.buckets, batches.default_bucket_key, repr(batches.provide_data + batches.provide_label)]
    for _ in range(2):
        for batch in batches:
            arrays = [array.asnumpy() for array in batch.data + batch.label]
            seen.append([arrays, batch.bucket_key, batch.pad, repr(batch.provide_data + batch.provide_label)])
        batches.reset()
    return seen


@pytest.mark.parametrize(
    "options",
    [{}, {"buckets": [6, 1, 3], "invalid_label": 0}, {"layout": "TN", "dtype": "int32", "data_name": "words"}],
)
def test_sentence_batches(agree, options):
    agree(sentence_batches, options)


def predict_from_checkpoint(mx, prefix, writes):
    import numpy as np

    fused = mx.rnn.FusedRNNCell(3, 2, bidirectional=True)
    cell = fused if writes else fused.unfuse()
    net = cell.unroll(4, mx.sym.Variable("data"), merge_outputs=True)[0]
    module = mx.mod.Module(net, label_names=None)
    module.bind([("data", (2, 4, 5))], for_training=False)
    if writes:
        module.init_params(mx.init.Xavier())
        mx.rnn.do_rnn_checkpoint(cell, prefix, 2)(1, net, *module.get_params())
    else:
        module.set_params(*mx.rnn.load_rnn_checkpoint([cell], prefix, 2)[1:])
    module.forward(mx.io.DataBatch([mx.nd.array(np.cos(np.arange(40)).reshape(2, 4, 5))]))
    return module.get_outputs()[0].asnumpy()


def test_checkpoints_cross_between_the_two_and_from_fused_to_unfused(mxnet, tmp_path):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    assert_close(predict_from_checkpoint(mx, ours, True), mxnet(predict_from_checkpoint, ours, False))
    assert_close(mxnet(predict_from_checkpoint, theirs, True), predict_from_checkpoint(mx, theirs, False))
