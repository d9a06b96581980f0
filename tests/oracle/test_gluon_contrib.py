import numpy as np
import pytest

import oarlock_mx as mx
from tests.support.compare import assert_close


def through_estimator(mx, folder, first, second):
    """A fit with validation and checkpoints, and another that resumes it."""
    import os
    import warnings
    from importlib import import_module

    warnings.simplefilter("ignore")
    parts, rng = import_module(f"{mx.__name__}.gluon.contrib.estimator"), np.random.RandomState(0)
    rows = mx.gluon.data.ArrayDataset(rng.randn(10, 2).astype("f"), rng.randint(3, size=10).astype("f"))
    loader, seen = mx.gluon.data.DataLoader(rows, 4), []

    class Recorder(parts.BatchEnd, parts.EpochEnd):
        def batch_end(self, estimator, **given):
            seen.append([sorted(given), given["loss"][0].asnumpy()])

        def epoch_end(self, estimator):
            seen.append([metric.get() for metric in estimator.train_metrics + estimator.val_metrics])

    for extent in (first, second):
        net = mx.gluon.nn.Dense(3, in_units=2)
        net.initialize(mx.init.Constant(rng.randn(3, 2).tolist()))
        net.hybridize()
        trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.3, "momentum": 0.9})
        estimator = parts.Estimator(net, mx.gluon.loss.SoftmaxCELoss(), trainer=trainer)
        keeper = parts.CheckpointHandler(
            folder,
            monitor=estimator.train_metrics[1],
            save_best=True,
            max_checkpoints=9,
            resume_from_checkpoint=extent is second,
        )
        estimator.fit(loader, loader, event_handlers=[Recorder(), keeper], **extent)
        seen.append([estimator.max_epoch, estimator.max_batch, sorted(os.listdir(folder)), net.weight.data().asnumpy()])
    return seen


def test_estimator(mxnet, tmp_path):
    plan = {"epochs": 2}, {"epochs": 4}
    expected = mxnet(through_estimator, str(tmp_path / "theirs"), *plan)
    assert_close(through_estimator(mx, str(tmp_path / "ours"), *plan), expected, 1e-5)


def stopped_early(mx, values, options):
    from importlib import import_module

    remaining = list(values)

    class Scripted(mx.metric.EvalMetric):
        def get(self):
            return self.name, remaining[0]

    parts = import_module(f"{mx.__name__}.gluon.contrib.estimator")
    handler = parts.EarlyStoppingHandler(Scripted(options.pop("name", "loss")), **options)
    handler.train_begin(None)
    return [(bool(handler.epoch_end(None)), float(handler.best), remaining.pop(0)) for _ in values]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"patience": 2},
        {"patience": 2, "min_delta": 0.6},
        {"name": "acc", "patience": 3, "min_delta": 0.6},
        {"mode": "max", "baseline": 9, "patience": 2},
    ],
    ids=str,
)
def test_early_stopping(mxnet, options):
    values = [5.0, 4.0, 4.5, 3.5, 5.5, 6.0, 7.0]
    # Left to choose, MXNet takes more for better even of a loss.
    explicit = options if "name" in options else {"mode": "min"} | options
    assert stopped_early(mx, values, dict(options)) == mxnet(stopped_early, values, dict(explicit))


def through_deformable(mx, kind, hybrid):
    rng = np.random.RandomState(0)
    with mx.name.NameManager():
        layer = getattr(mx.gluon.contrib.cnn, kind)(
            4, 3, padding=1, num_deformable_group=2, activation="tanh", offset_use_bias=False
        )
    layer.initialize()
    layer.hybridize(hybrid)
    x = mx.nd.array(rng.randn(2, 4, 5, 5))
    layer(x)
    parameters = layer.collect_params()
    for parameter in parameters.values():
        parameter.set_data(mx.nd.array(rng.randn(*parameter.shape) / 8))
    with mx.autograd.record():
        y = layer(x)
    # MXNet has the modulated one's backward only on a GPU.
    if "Modulated" not in kind:
        y.backward()
    return (
        list(layer._collect_params_with_prefix()),
        y.asnumpy(),
        {name: value.grad().asnumpy() for name, value in parameters.items()},
    )


@pytest.mark.parametrize("kind", ["DeformableConvolution", "ModulatedDeformableConvolution"])
def test_deformable_layers(mxnet, kind):
    expected = mxnet(through_deformable, kind, False)
    for hybrid in (False, True):
        assert_close(through_deformable(mx, kind, hybrid), expected, 1e-4)


def through_text(mx, path):
    text = mx.contrib.text
    counts = text.utils.count_tokens_from_str("b a  c B\nd a c e <pad>\n", to_lower=True)
    vocabulary = text.vocab.Vocabulary(counts, most_freq_count=4, reserved_tokens=["<pad>"])
    whole = text.embedding.CustomEmbedding(path, init_unknown_vec=mx.nd.ones)
    chosen = text.embedding.CustomEmbedding(path, vocabulary=vocabulary)
    chosen.update_token_vectors(["b", "<unk>"], mx.nd.array([[7, 8], [9, 10]]))
    both = text.embedding.CompositeEmbedding(vocabulary, [whole, chosen])
    tables = [(each.idx_to_token, each.vec_len, each.idx_to_vec.asnumpy()) for each in (whole, chosen, both)]
    looked_up = both.get_vecs_by_tokens(["A", "Z"], lower_case_backup=True).asnumpy()
    published = [text.embedding.get_pretrained_file_names(name) for name in ("glove", "fasttext")]
    return dict(counts), vocabulary.to_indices(["c", "z"]), tables, looked_up, list(map(sorted, published))


@pytest.mark.filterwarnings("ignore:Line 4")
def test_text(agree, tmp_path):
    (tmp_path / "vectors").write_text("3 2\nc 1 2\na 3 4 \nc 0 0\nq 5 6\n")
    agree(through_text, str(tmp_path / "vectors"))


def through_loader_iter(mx):
    rows = mx.gluon.data.ArrayDataset(np.arange(10).reshape(5, 2), np.arange(5))
    strided = mx.gluon.contrib.data.IntervalSampler(5, 2)
    batches = mx.contrib.io.DataLoaderIter(mx.gluon.data.DataLoader(rows, 3, sampler=strided))
    return [(batch.pad, batch.data[0].shape, batch.label[0].asnumpy()[: 3 - batch.pad]) for batch in batches]


def test_loader_iter(agree):
    agree(through_loader_iter)
