import numpy as np
import pytest

import oarlock
import oarlock_mx as mx
from tests.support.compare import assert_close


class Classifier(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.hidden = mx.gluon.nn.Dense(5, "tanh")
        self.scores = mx.gluon.nn.Dense(3)
        self.loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()

    def hybrid_forward(self, F, rows, classes):
        scores = self.scores(self.hidden(rows))
        return self.loss(scores, classes), scores


def test_a_submitted_block_trains_as_it_does_with_a_trainer(client):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(8, 4)).astype("float32"), rng.integers(3, size=8).astype("float32")
    model, options = Classifier(), {"learning_rate": 0.5, "wd": 0.1, "momentum": 0.9}
    model.initialize(mx.init.Xavier())
    model.hidden.bias.grad_req = "null"
    accuracy = mx.metric.Accuracy(output_names=["output1_output"])
    job = client.submit(
        model, train=(x, y), batch_size=8, epochs=3, workers=1, optimizer_params=options, metrics=[accuracy]
    )

    trainer = mx.gluon.Trainer(model.collect_params(), "sgd", options)
    for _ in range(3):
        with mx.autograd.record():
            loss, scores = model(mx.nd.array(x), mx.nd.array(y))
        loss.backward()
        trainer.step(8)
    result = job.wait()
    for name, parameter in model.collect_params().items():
        assert_close(result.params[name], parameter.data().asnumpy(), where=name)
    assert result.metrics["train"]["accuracy"] == np.mean(scores.asnumpy().argmax(1) == y)


def test_a_blocks_sync_batch_norm_spans_the_workers(client):
    class Normalizing(Classifier):
        def __init__(self):
            super().__init__()
            self.norm = mx.gluon.contrib.nn.SyncBatchNorm()

        def hybrid_forward(self, F, rows, classes):
            scores = self.scores(self.norm(self.hidden(rows)))
            return self.loss(scores, classes), scores

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(7, 4)).astype("float32"), rng.integers(3, size=7).astype("float32")
    model = Normalizing()
    model.initialize(mx.init.Xavier())
    model(mx.nd.array(x), mx.nd.array(y))
    job = client.submit(model, train=(x, y), batch_size=7, workers=2, shards=3, optimizer_params={"learning_rate": 1})

    with mx.autograd.record():
        loss, _ = model(mx.nd.array(x), mx.nd.array(y))
    loss.backward()
    mx.gluon.Trainer(model.collect_params(), "sgd", {"learning_rate": 1}).step(7)
    result = job.wait()
    for name, parameter in model.collect_params().items():
        assert_close(result.params[name], parameter.data().asnumpy(), where=name)


def test_a_block_whose_arguments_do_not_fit_the_data_is_refused(client):
    x = np.zeros((4, 2), "float32")
    with pytest.raises(oarlock.JobRefused, match="no argument for the labels"):
        client.submit(mx.gluon.nn.Dense(2), train=(x, x), batch_size=2)
    with pytest.raises(oarlock.JobRefused, match="takes rows, classes, but the data has rows, label"):
        client.submit(Classifier(), train={"rows": x, "label": x}, batch_size=2)


def test_a_label_that_the_loss_would_clip_is_refused(client):
    x, y = np.zeros((4, 2), "float32"), np.array([0, 1, 3, 2], "float32")
    for train in ((x, y), {"rows": x, "classes": y}):
        with pytest.raises(oarlock.JobRefused, match=r"'classes' is 3 in row 2, but .* from 0 to 2"):
            client.submit(Classifier(), train=train, batch_size=2)


def test_rows_that_the_block_masks_may_have_any_label(client):
    class Masking(Classifier):
        def hybrid_forward(self, F, rows, classes):
            return self.loss(self.scores(rows), classes, F.expand_dims(classes >= 0, 1))

    model, x = Masking(), np.ones((4, 2), "float32")
    model.initialize(mx.init.Zero())
    job = client.submit(model, train=(x, np.array([1, -1, -1, 1], "float32")), batch_size=4, epochs=1, workers=1)
    first, second, third = job.wait().params[model.scores.bias.name]
    assert first == third < 0 < second
