"""Kinds of program that failed under MXNet, and that cross several parts of the API."""

import concurrent.futures

import numpy as np
import pytest

import oarlock_mx as mx
from tests.support.custom_operators import define, passing_through
from tests.support.data_files import detection_records, image_records


def test_every_image_iterator_gives_host_arrays_while_an_operator_runs(tmp_path, ctx):
    photos, scenes = image_records(tmp_path)[0], detection_records(tmp_path)[0]
    sizes = {"batch_size": 2, "data_shape": (3, 8, 8)}
    iterators = [
        mx.io.ImageRecordIter(path_imgrec=photos, **sizes),
        mx.io.ImageDetRecordIter(path_imgrec=scenes, **sizes),
        mx.image.ImageIter(path_imgrec=photos, mean=True, **sizes),
        mx.image.ImageDetIter(path_imgrec=scenes, mean=True, rand_crop=1, **sizes),
    ]
    batches = []

    def read(*_):
        with mx.gpu(2), concurrent.futures.ThreadPoolExecutor(1) as other_thread:
            batches.extend([*map(next, iterators), *other_thread.map(next, iterators, timeout=60)])

    passing_through(read)(mx.sym.var("data")).simple_bind(ctx, data=(1,)).forward()
    assert [array.context for batch in batches for array in batch.data + batch.label] == [mx.cpu()] * 16


@pytest.mark.parametrize("label_dtype", ["uint8", "int64", "float16", "float64"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_metric_picks_its_task_by_position_from_host_copies(label_dtype, dtype, ctx):
    class ThirdTask(mx.metric.EvalMetric):
        def update(self, labels, preds):
            assert {array.context for array in labels + preds} == {mx.cpu()}
            guesses = mx.nd.argmax(preds[3], axis=1).copyto(labels[2].copy())
            self.sum_metric += (guesses == labels[2]).sum().asscalar()
            self.num_inst += len(guesses)

    data, tasks = mx.sym.var("data").astype(dtype), ["age", "gender", "mood"]
    heads = [mx.sym.SoftmaxOutput(mx.sym.FullyConnected(data, num_hidden=2), name=task) for task in tasks]
    moods = np.arange(16) % 2
    labels = {f"{task}_label": mx.nd.array(moods * (task == "mood"), dtype=label_dtype) for task in tasks}
    batches = mx.io.NDArrayIter(np.eye(2)[moods], labels, batch_size=8)
    module = mx.mod.Module(mx.sym.Group([mx.sym.BlockGrad(data), *heads]), label_names=list(labels), context=[ctx] * 4)
    metric = ThirdTask("mood")
    module.fit(batches, eval_metric=metric, num_epoch=2, optimizer_params={"learning_rate": 1})
    assert metric.get() == ("mood", 1)


@pytest.mark.parametrize("body", ["cond", "foreach", "while_loop"])
def test_an_operator_in_any_body_gets_only_its_own_arguments_and_has_a_gradient(body, ctx):
    def forward(op, is_train, req, in_data, out_data, aux):
        op.assign(out_data[0], req[0], 3 * in_data[0])

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        op.assign(in_grad[0], req[0], 3 * out_grad[0])

    # Its constructor takes no argument at all.
    triple, x, flow = define(forward, backward), mx.sym.var("x"), mx.sym.contrib
    net, factor = {
        "cond": lambda: (flow.cond(x > 0, lambda: triple(x), lambda: x * 1), 3),
        "foreach": lambda: (flow.foreach(lambda one, state: ([], triple(state) * one), mx.sym.ones((2, 1)), x)[1], 9),
        "while_loop": lambda: (flow.while_loop(lambda s: s < 20, lambda s: ([], [triple(s)]), [x], 9)[1][0], 27),
    }[body]()
    executor = mx.sym.load_json(net.tojson()).simple_bind(ctx, x=(1,))
    executor.forward(True, x=np.array([2]))
    executor.backward(mx.nd.ones(1))
    assert (executor.outputs[0].asscalar(), executor.grad_dict["x"].asscalar()) == (2 * factor, factor)
