"""Predicting, evaluating and fine-tuning with a trained model."""

import pickle

import numpy as np
import pytest

import oarlock
import oarlock_mx as mx
from tests.support import jobs
from tests.support.custom_operators import define

X, Y = jobs.rows(23)
WEIGHTS = {"layer_weight": np.random.default_rng(1).normal(size=(3, 4)), "layer_bias": np.array([0.1, 0.2, -0.3])}
SCORES = X @ WEIGHTS["layer_weight"].T + WEIGHTS["layer_bias"]
CHANCES = np.exp(SCORES) / np.exp(SCORES).sum(axis=1, keepdims=True)


def scores():
    return mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=3, name="layer")


def assert_near(found, expected):
    assert isinstance(found, np.ndarray)
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5)


class Source:
    def __len__(self):
        return len(X)

    def read(self, indices, rng):
        return {"data": X[indices], "softmax_label": Y[indices]}


@pytest.fixture
def model():
    return oarlock.Model(jobs.classifier(), WEIGHTS)


def test_a_jobs_model_scores_as_its_validation_did_however_it_is_reached(client, tmp_path):
    net = mx.sym.BatchNorm(mx.sym.Convolution(mx.sym.Variable("data"), kernel=(3, 3), num_filter=4))
    symbol = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.Dropout(net), num_hidden=3), name="softmax")
    settings = jobs.sharded_job()[1]
    job = client.submit(symbol, **settings, workers=1)
    result = job.wait(timeout=120, progress=False)
    job.download(tmp_path)
    copied = pickle.loads(pickle.dumps(result)).model
    for found in (result.model, copied, client.job(job.id).model(), oarlock.Model.load(tmp_path)):
        measured = found.evaluate(settings["validation"], settings["metrics"], batch_size=5)
        assert measured == pytest.approx(result.metrics["validation"], rel=1e-5)


@pytest.mark.parametrize("batch_size", [1, 5, 23, 64])
def test_every_row_counts_once(model, batch_size, ctx):
    assert_near(model.predict(X, batch_size=batch_size), CHANCES)
    expected = {"accuracy": np.mean(SCORES.argmax(1) == Y), "cross-entropy": -np.log(CHANCES[range(23), Y]).mean()}
    assert model.evaluate((X, Y), ["accuracy", "ce"], batch_size=batch_size) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("data", [{"data": X}, (X, Y), (X, None), mx.nd.array(X), X.astype("float64"), Source()])
def test_data_takes_the_forms_of_submit(model, data):
    assert_near(model.predict(data, batch_size=10), CHANCES)


def test_a_metric_that_was_used_before_starts_afresh(model):
    hits = mx.metric.np(lambda label, chances: np.mean(label == chances.argmax(1)), name="hits")
    model.evaluate((X, (Y + 1) % 3), hits)
    assert model.evaluate(Source(), hits) == {"hits": pytest.approx(np.mean(SCORES.argmax(1) == Y))}


def test_outputs_that_need_an_absent_label_are_left_out():
    loss = mx.sym.MakeLoss(mx.sym.pick(-mx.sym.log_softmax(scores()), mx.sym.Variable("answer")), name="loss")
    both = oarlock.Model(mx.sym.Group([loss, mx.sym.BlockGrad(scores(), name="scores")]), WEIGHTS)
    assert_near(both.predict(X), SCORES)
    assert_near(both.predict((X, Y), batch_size=4)["loss_output"], -np.log(CHANCES[range(23), Y]))
    assert both.evaluate((X, Y), mx.metric.Accuracy(output_names=["scores_output"]))["accuracy"] > 0
    with pytest.raises(ValueError, match=r"needs answer.*up_to"):
        oarlock.Model(loss, WEIGHTS).predict(X)


def test_a_head_whose_label_is_computed_predicts_without_it():
    steps = mx.sym.reshape(mx.sym.Variable("data"), (-1, 4))
    label = mx.sym.reshape(2 - mx.sym.Variable("words"), (-1,))
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(steps, num_hidden=3, name="layer"), label)
    assert_near(oarlock.Model(net, WEIGHTS).predict(X[:21].reshape(7, 3, 4), batch_size=4), CHANCES[:21])


@pytest.mark.parametrize("reads_label", [False, True])
def test_a_custom_head_is_given_a_stand_in_only_if_it_ignores_it(reads_label):
    def forward(op, is_train, req, in_data, out_data, aux):
        assert not is_train and in_data[1].shape == in_data[0].shape[:1]
        op.assign(out_data[0], req[0], 2 * in_data[0] - reads_label * in_data[1].reshape(-1, 1))

    head = define(
        forward,
        lambda *_: None,
        arguments=["data", "label"],
        need_top_grad=False,
        infer_shape=lambda _, given: (given, given[:1]),
    )
    custom = oarlock.Model(head(scores(), name="head"), WEIGHTS)
    assert_near(custom.predict((X, Y), batch_size=10), 2 * SCORES - reads_label * Y[:, None])
    if reads_label:
        with pytest.raises(ValueError, match="needs head_label"):
            custom.predict(X)
    else:
        assert_near(custom.predict(X, batch_size=10), 2 * SCORES)


def test_an_exported_block_is_scored_against_labels_that_it_does_not_take(tmp_path):
    block = mx.gluon.nn.Dense(3)
    block.initialize()
    block.hybridize()
    expected = block(mx.nd.array(X)).asnumpy()
    block.export(str(tmp_path / "net"))
    loaded = oarlock.Model.load(tmp_path / "net")
    assert_near(loaded.predict(X), expected)
    assert loaded.evaluate((X, Y), batch_size=7) == {"accuracy": pytest.approx(np.mean(expected.argmax(1) == Y))}


def test_up_to_keeps_a_layer_and_its_weights():
    net = jobs.classifier(lambda data: mx.sym.FullyConnected(data, num_hidden=2, no_bias=True, name="top"))
    whole = oarlock.Model(net, WEIGHTS | {"top_weight": np.ones((2, 3))})
    assert list(whole.up_to("layer").params) == ["layer_weight", "layer_bias"]
    outputs = whole.up_to("layer_output", "top").predict(X)
    assert_near(outputs["layer_output"], SCORES)
    assert_near(outputs["top_output"][:, 0], SCORES.sum(1))
    with pytest.raises(ValueError, match=r"no layer 'layr'. Did you mean 'layer'"):
        whole.up_to("layr")


def test_load_finds_the_checkpoint(tmp_path):
    for epoch in (2, 10):
        weights = {name: mx.nd.array(values) * epoch for name, values in WEIGHTS.items()}
        mx.model.save_checkpoint(tmp_path / "net.v1", epoch, scores(), weights | {"data": mx.nd.ones((1, 4))}, {})
    ways = {(".", None): 10, ("net.v1", 2): 2, ("net.v1-symbol.json", None): 10, ("net.v1-0002.params", None): 2}
    for (name, epoch), factor in ways.items():
        assert_near(oarlock.Model.load(tmp_path / name, epoch).predict(X), factor * SCORES)
    with pytest.raises(FileNotFoundError, match=r"no weights of epoch 3. It has the epochs 2, 10"):
        oarlock.Model.load(tmp_path, 3)
    with pytest.raises(FileNotFoundError, match=r"no .*other-symbol\.json"):
        oarlock.Model.load(tmp_path / "other")
    scores().save(tmp_path / "other-symbol.json")
    with pytest.raises(ValueError, match="several models"):
        oarlock.Model.load(tmp_path)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda model: model.predict(X[:, :3]), r"layer_weight"),
        (lambda model: model.predict(X[:0]), "no rows"),
        (lambda model: model.predict({"dat": X}), "needs data.* has only dat"),
        (lambda model: model.predict(X, batch_size=0), "batch_size must be"),
        (lambda model: model.predict(X, ctx="gpu"), "ctx must be"),
        (lambda model: model.predict("images/"), "data must be"),
        (lambda model: model.evaluate(X), "Give the labels"),
        (lambda model: model.evaluate((X, Y), []), "no metric"),
        (lambda model: model.evaluate((X, Y[1:])), "same number of rows"),
        (lambda model: model.evaluate((X, np.where(np.arange(23) == 20, 7, Y)), batch_size=8), "is 7 in row 20"),
        (lambda model: oarlock.Model(model.symbol, {"layer_bias": np.zeros(3)}).predict(X), "needs layer_weight"),
    ],
)
def test_mistakes_are_named(model, mistake, complaint):
    with pytest.raises((ValueError, TypeError, mx.MXNetError), match=complaint):
        mistake(model)
