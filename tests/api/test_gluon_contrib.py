import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx import gluon
from oarlock_mx.contrib import text
from oarlock_mx.gluon.contrib.data import IntervalSampler
from oarlock_mx.gluon.contrib.data.text import WikiText2
from oarlock_mx.gluon.contrib.estimator import CheckpointHandler, Estimator, LoggingHandler


def loader(rows=12):
    rng = np.random.default_rng(0)
    return gluon.data.DataLoader(gluon.data.ArrayDataset(*rng.normal(size=(2, 12, 2)).astype("f")).take(rows), 4)


def estimator(context=None):
    net = gluon.nn.Dense(2)
    net.initialize(mx.init.One(), context)
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1})
    return Estimator(net, gluon.loss.L2Loss(), trainer=trainer, context=context)


def weights(fitted):
    return fitted.net.weight.list_data()[0].asnumpy()


def test_two_contexts_train_as_one_does():
    one, two = estimator(), estimator([mx.cpu(0), mx.cpu(1)])
    for each in (one, two):
        each.fit(loader(), loader(), epochs=2)
    np.testing.assert_allclose(weights(two), weights(one), rtol=1e-5)
    assert two.val_metrics[0].get() == ("validation l2loss", pytest.approx(one.val_metrics[0].get()[1]))


def test_a_fit_by_batches_resumes_from_its_last_whole_checkpoint(tmp_path):
    def fit(batches):
        keeper = CheckpointHandler(
            tmp_path, epoch_period=None, batch_period=3, max_checkpoints=2, resume_from_checkpoint=True
        )
        (fitted := estimator()).fit(loader(), batches=batches, event_handlers=keeper)
        return fitted

    fit(7)
    (tmp_path / "model-epoch9batch29.params").touch()
    (straight := estimator()).fit(loader(), batches=12)
    np.testing.assert_allclose(weights(fit(12)), weights(straight), rtol=1e-5)
    assert sorted(path.stem for path in tmp_path.glob("*.states")) == ["model-epoch2batch8", "model-epoch3batch11"]
    with pytest.raises(ValueError, match="12 batches already"):
        fit(12)


def test_the_log_has_lines_for_batches_and_epochs(capsys):
    fitted = estimator()
    fitted.fit(loader(), loader(), epochs=1, event_handlers=LoggingHandler(2, fitted.train_metrics))
    log = capsys.readouterr().out
    assert "[Epoch 0][Batch 2][Samples 12] time/interval: " in log
    assert "[Batch 1]" not in log
    assert f"validation l2loss: {fitted.val_metrics[0].get()[1]:.4f}" in log


def test_wikitext_gives_each_word_with_the_next(tmp_path):
    (tmp_path / "wiki.train.tokens").write_text(" a b a \n\n c a b d e\n f\n")
    (tmp_path / "wiki.test.tokens").write_text("b z a\n")
    train = WikiText2(tmp_path, seq_len=3)
    assert train.vocabulary.idx_to_token == ["<unk>", "<eos>", *"abcdef"]
    assert [part.asnumpy().tolist() for part in train[len(train) - 1]] == [[3, 5, 6], [5, 6, 1]]
    assert WikiText2(tmp_path, "test", train.vocabulary, 3)[0][1].asnumpy().tolist() == [0, 2, 1]


def test_a_sampler_without_rollover_has_the_length_that_it_gives():
    sampler = IntervalSampler(7, 3, rollover=False)
    assert (list(sampler), len(sampler)) == ([0, 3, 6], 3)


def test_reserved_tokens_do_not_shift_the_vectors(tmp_path):
    (tmp_path / "glove").mkdir()
    (tmp_path / "glove/glove.6B.50d.txt").write_text("a 1 2\n<eos> 3 4\n")
    options = {"pretrained_file_name": "glove.6B.50d.txt", "embedding_root": tmp_path}
    glove = text.embedding.create("glove", reserved_tokens=["<pad>", "<eos>"], **options)
    assert glove.get_vecs_by_tokens(["<pad>", "<eos>", "a"]).asnumpy().tolist() == [[0, 0], [3, 4], [1, 2]]


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("estimator().fit(loader(), epochs=1, batches=1)", ValueError, "either epochs or batches"),
        ("estimator().fit([], epochs=1)", ValueError, "DataLoader"),
        ("estimator().fit(loader(0), batches=1)", ValueError, "no batches"),
        ("estimator().fit(loader(), None, 1, LoggingHandler(1, mx.metric.MAE()))", ValueError, "nothing updates"),
        ("CheckpointHandler(folder, save_best=True)", ValueError, "monitor"),
        ("WikiText2(folder)", mx.MXNetError, "wiki.train.tokens is missing"),
        ("text.embedding.FastText(embedding_root=folder)", mx.MXNetError, "wiki.simple.vec is missing"),
        ("text.embedding.CustomEmbedding(folder / 'ragged')", AssertionError, "Line 2 .* 2 numbers.* has 3"),
        ("text.vocab.Vocabulary(reserved_tokens=['<unk>'])", ValueError, "must all differ"),
        ("gluon.contrib.cnn.DeformableConvolution(2, layout='NHWC')", mx.MXNetError, "NHWC"),
    ],
)
def test_errors_say_what_is_wrong(expression, error, words, tmp_path):
    (tmp_path / "ragged").write_text("a 1 2\nb 1 2 3\n")
    with pytest.raises(error, match=words):
        eval(expression, globals() | {"folder": tmp_path})
