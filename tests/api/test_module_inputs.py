"""A module trains and scores only on inputs that it was given, and sees each row once."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx.module.executor_group import DataParallelExecutorGroup
from tests.api.test_module import batch_of, contexts, echo, params_of, ready
from tests.support import jobs
from tests.support.compare import assert_close

DATA, LABELS = [("data", (8, 4))], [("softmax_label", (8,))]


def layer():
    return mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="layer")


def misnamed():
    return mx.sym.SoftmaxOutput(layer(), name="out")


def by_hand():
    return mx.sym.Group([mx.sym.BlockGrad(layer()), mx.sym.MakeLoss(mx.sym.var("data") - mx.sym.var("own_label"))])


def batches(rows=8, batch_size=8):
    return mx.io.NDArrayIter(*jobs.rows(rows), batch_size=batch_size)


def bucketing():
    return mx.mod.BucketingModule(lambda key: (misnamed(), ["data"], ["softmax_label"]), 1)


def sequential():
    return mx.mod.SequentialModule().add(mx.mod.Module(jobs.classifier()))


@pytest.mark.parametrize(
    ("make", "absent"),
    [
        (lambda: mx.mod.Module(misnamed()), "out_label"),
        (lambda: mx.mod.Module(misnamed(), label_names=["out_label"], context=contexts(2)), "out_label"),
        (lambda: mx.mod.Module(misnamed(), label_names=None), "out_label"),
        (lambda: mx.mod.Module(by_hand()), "own_label"),
        (lambda: mx.model.FeedForward(misnamed()), "out_label"),
        (bucketing, "out_label"),
        (sequential, "softmax_label"),
    ],
)
def test_fit_refuses_a_label_that_is_not_connected(make, absent):
    model = make()
    model.num_epoch = 1
    with pytest.raises(mx.MXNetError, match=f"Training needs '{absent}'"):
        model.fit(batches(), **({"num_epoch": 1} if isinstance(model, mx.mod.BaseModule) else {}))


def test_a_batch_without_its_label_can_go_forwards_only():
    module = ready(jobs.classifier())
    module.forward_backward(batch_of(8))
    module.forward(mx.io.DataBatch(batch_of(8).data), is_train=True)
    with pytest.raises(mx.MXNetError, match="Training needs 'softmax_label'"):
        module.backward()


@pytest.mark.parametrize("initializer", [None, lambda name, array: None])
def test_an_input_is_not_taken_for_a_weight_that_starts_at_zero(initializer):
    module = mx.mod.Module(mx.sym.SoftmaxOutput(layer(), mx.sym.var("y")), label_names=None)
    module.bind(DATA)
    module.init_params(initializer, {"layer_weight": mx.nd.ones((3, 4))}, allow_missing=True)
    assert module.predict(batches()).shape == (8, 3)
    with pytest.raises(mx.MXNetError, match="Training needs 'y',"):
        module.forward_backward(batch_of(8))


def test_only_outputs_that_ignore_an_absent_label_are_scored():
    module = mx.mod.Module(by_hand(), label_names=None)
    module.bind(DATA, for_training=False)
    module.init_params()
    scores = module.predict(batches())[0].asnumpy()
    with pytest.raises(mx.MXNetError, match=r"Scoring '\w+' needs 'own_label'"):
        module.score(batches(), "loss")
    metric = mx.metric.Accuracy(output_names=module.output_names[:1])
    assert module.score(batches(), metric)[0][1] == np.mean(scores.argmax(1) == jobs.rows(8)[1])


@pytest.mark.parametrize("label_shapes", [None, LABELS])
def test_an_executor_group_refuses_to_train_without_labels(label_shapes):
    names = ["layer_weight", "layer_bias"]
    group = DataParallelExecutorGroup(jobs.classifier(), contexts(2), None, DATA, label_shapes, names, True, False)
    group.forward(mx.io.DataBatch(batch_of(8).data))
    with pytest.raises(mx.MXNetError, match="Training needs 'softmax_label'"):
        group.backward()


@pytest.mark.parametrize(
    "use",
    [
        lambda data, name: mx.sym.FullyConnected(data, mx.sym.var(name), num_hidden=3, no_bias=True),
        lambda data, name: mx.sym.dot(data, mx.sym.var(name, shape=(3, 4)), transpose_b=True),
    ],
)
def test_a_weight_may_be_named_like_a_label(use):
    def trained(name):
        module = mx.mod.Module(mx.sym.SoftmaxOutput(use(mx.sym.var("data"), name), name="softmax"))
        module.fit(batches(), arg_params={name: mx.nd.arange(12).reshape(3, 4) / 10}, num_epoch=2)
        return params_of(module)[name]

    assert_close(trained("emb_label"), trained("emb_weight"), 0)


def test_an_epoch_without_batches_is_an_error():
    once = batches()
    once.reset = lambda: None
    with pytest.raises(ValueError, match=r"no batches in epoch 1\. Its reset"):
        mx.mod.Module(jobs.classifier()).fit(once, num_epoch=2)
    with pytest.raises(ValueError, match="no batches in epoch 0"):
        mx.mod.Module(jobs.classifier()).fit(once, num_epoch=1)


def test_rows_that_were_carried_over_are_forgotten_before_the_reset():
    calls, data, module = [], batches(), ready(jobs.classifier())
    data._forget_rollover, data.reset = lambda: calls.append("forget"), lambda: calls.append("reset")
    module.predict(data)
    module.score(data, "acc")
    module.score(data, "acc", reset=False)
    assert calls == ["forget", "reset"] * 2


def test_predictions_lose_the_filler_of_outputs_with_several_rows_for_each():
    data = mx.sym.var("data")
    module = mx.mod.Module(mx.sym.Group([data.reshape((-1, 2)), data.sum()]), label_names=None)
    module.bind([("data", (5, 4))], for_training=False)
    module.init_params()
    pairs, sums = module.predict(batches(7, 5))
    assert_close(pairs.asnumpy(), jobs.rows(7)[0].reshape(-1, 2))
    assert sums.shape == (2,)


def test_an_executor_group_scores_no_filler():
    shapes, metric = ([("data", (4, 2))], [("softmax_label", (4,))]), mx.metric.Accuracy()
    net = echo("softmax")
    group = DataParallelExecutorGroup(net, contexts(2), None, *shapes, net.list_arguments()[1:-1], False, False)
    for batch in mx.io.NDArrayIter(np.eye(2)[[0, 0, 0, 0, 1]], np.ones(5), batch_size=4):
        group.forward(batch)
        group.update_metric(metric, batch.label)
    assert metric.get()[1] == 0.2


def test_outputs_follow_the_next_forward_and_predictions_do_not(ctx):
    module = ready(jobs.classifier())
    predicted = module.predict(mx.nd.ones((8, 4)))
    kept, before = module.get_outputs()[0], predicted.asnumpy()
    module.forward(batch_of(8))
    assert_close(predicted.asnumpy(), before, 0)
    assert_close(kept.asnumpy(), ready(jobs.classifier()).predict(batches()).asnumpy())
