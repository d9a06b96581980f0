import numpy as np
import pytest

import oarlock_mx as mx
from tests.support import jobs
from tests.support.compare import assert_close
from tests.support.custom_operators import define, passing_through


def contexts(count):
    return [mx.current_context()] * count


def ready(net, data_shape=(8, 4), count=1, **binding):
    module = mx.mod.Module(net, context=contexts(count))
    module.bind([("data", data_shape)], [("softmax_label", data_shape[:1])], **binding)
    mx.random.seed(0)
    module.init_params(mx.init.Xavier())
    return module


def batch_of(count, **options):
    return mx.io.DataBatch(*([mx.nd.array(array)] for array in jobs.rows(count)), **options)


def params_of(module):
    return {name: array.asnumpy() for group in module.get_params() for name, array in group.items()}


@pytest.mark.parametrize(("rows", "count"), [(3, 4), (6, 4), (31, 8)])
@pytest.mark.parametrize("whole_step", [True, False])
def test_the_update_is_that_of_the_whole_batch_on_any_number_of_contexts(rows, count, whole_step, ctx):
    def after_two_steps(count):
        module = ready(jobs.classifier(), (rows, 4), count, inputs_need_grad=True)
        module.init_optimizer(optimizer_params={"learning_rate": 0.5, "momentum": 0.9})
        for _ in range(2):
            if whole_step:
                module.forward_backward(batch_of(rows))
            else:
                module.forward(batch_of(rows))
                module.backward()
            module.update()
        return params_of(module), module.get_outputs()[0].asnumpy(), module.get_input_grads()[0].asnumpy()

    assert_close(after_two_steps(count), after_two_steps(1))


def test_a_separate_backward_recomputes_nothing():
    phases = []
    module = ready(jobs.classifier(passing_through(lambda phase, *_: phases.append(phase))), count=2)
    module.forward(batch_of(8))
    module.backward()
    assert phases == ["forward", "forward", "backward", "backward"]


def echo(name):
    data = mx.sym.Variable("data")
    return mx.sym.SoftmaxOutput(data + 0 * mx.sym.FullyConnected(data, num_hidden=2), name=name)


@pytest.mark.parametrize("count", [1, 2])
def test_filler_rows_never_count(count):
    labels = np.array([0, 1] * 5)
    batches = mx.io.NDArrayIter(np.eye(2)[np.where(np.arange(10) < 2, 1 - labels, labels)], labels, batch_size=4)
    module = ready(echo("softmax"), (4, 2), count)
    assert module.score(batches, "acc") == [("accuracy", 0.8)]
    assert module.predict(batches).shape == (10, 2)


def test_labels_meet_their_heads_by_name():
    labels = np.array([0, 1, 1, 0])
    net = mx.sym.Group([echo("age"), mx.sym.SoftmaxOutput(-mx.sym.Variable("data"), name="mood")])
    module = mx.mod.Module(net, label_names=["mood_label", "age_label"])
    module.bind([("data", (4, 2))], [("mood_label", (4,)), ("age_label", (4,))])
    module.init_params()
    batch, metric = (
        mx.io.DataBatch([mx.nd.array(np.eye(2)[labels])], [mx.nd.array(1 - labels), mx.nd.array(labels)]),
        mx.metric.Accuracy(),
    )
    module.forward(batch)
    module.update_metric(metric, batch.label)
    assert metric.get()[1] == 1


def test_a_subclass_written_for_older_signatures_still_trains():
    class Older(mx.mod.Module):
        def init_params(
            self, initializer=None, arg_params=None, aux_params=None, allow_missing=False, force_init=False
        ):
            super().init_params(initializer, arg_params, aux_params, allow_missing, force_init)

        def prepare(self, data_batch):
            self.prepared = True

    module, batches = Older(jobs.classifier()), mx.io.NDArrayIter(*jobs.rows(200), batch_size=20)
    module.fit(batches, num_epoch=3, optimizer_params={"learning_rate": 1})
    assert module.score(batches, "acc")[0][1] > 0.9


def test_one_error_lists_every_missing_extra_and_misshapen_parameter():
    with pytest.raises(mx.MXNetError) as error:
        ready(jobs.classifier()).set_params({"layer_weight": mx.nd.ones((3, 5)), "old_weight": mx.nd.ones(1)}, {})
    for part in ("'layer_weight' has shape (3, 5)", "Missing: layer_bias", "allow_missing", "old_weight"):
        assert part in str(error.value)


def test_adam_with_rate_drops_resumes_on_the_curve_of_an_unbroken_run(tmp_path):
    def steps(module, begin, count):
        schedule = mx.lr_scheduler.MultiFactorScheduler([2, 4], 0.5)
        module.init_optimizer(optimizer="adam", optimizer_params={"lr_scheduler": schedule, "begin_num_update": begin})
        for _ in range(count):
            module.forward_backward(batch_of(8))
            module.update()
        return module

    steps(ready(jobs.classifier()), 0, 3).save_checkpoint(str(tmp_path / "net"), 1, save_optimizer_states=True)
    resumed = mx.mod.Module.load(str(tmp_path / "net"), 1, load_optimizer_states=True)
    resumed.bind([("data", (8, 4))], [("softmax_label", (8,))])
    assert_close(params_of(steps(resumed, 3, 3)), params_of(steps(ready(jobs.classifier()), 0, 6)), 0)


def test_batches_may_change_size_and_come_without_labels():
    module = ready(jobs.classifier(), count=2)
    module.forward(mx.io.DataBatch([mx.nd.ones((5, 4))]), is_train=False)
    assert (module.output_shapes, module.data_shapes[0].shape) == ([("softmax_output", (5, 3))], (5, 4))
    assert [part.shape for part in module.get_outputs(merge_multi_context=False)[0]] == [(2, 3), (3, 3)]


def test_buckets_share_their_weights(ctx):
    def generate(length):
        summed = mx.sym.sum(
            mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=1, no_bias=True, flatten=False), axis=1
        )
        return mx.sym.MakeLoss(summed), ["data"], []

    module = mx.mod.BucketingModule(generate, default_bucket_key=3, context=contexts(2))
    module.bind([("data", (2, 3, 1))])
    module.init_params(mx.init.Zero())
    module.init_optimizer(optimizer_params={"learning_rate": 1})
    for length in (1, 3, 2):
        module.forward_backward(
            mx.io.DataBatch([mx.nd.ones((2, length, 1))], bucket_key=length, provide_data=[("data", (2, length, 1))])
        )
        module.update()
    assert params_of(module)["fullyconnected0_weight"].item() == -6


def test_a_monitor_sees_inner_results():
    module, monitor = ready(jobs.classifier()), mx.mon.Monitor(1, pattern="layer.*")
    module.install_monitor(monitor)
    monitor.tic()
    module.forward_backward(batch_of(8))
    gradients = {f"layer_backward_output{position}" for position in range(3)}
    assert {name for _, name, _ in monitor.toc()} == {"layer_output", "layer_weight", "layer_bias", *gradients}


def test_steps_out_of_order_say_what_to_call():
    module = mx.mod.Module(jobs.classifier())
    with pytest.raises(mx.MXNetError, match="call bind first"):
        module.init_params()
    with pytest.raises(mx.MXNetError, match="call init_optimizer first"):
        ready(jobs.classifier()).update()


def test_binding_again_keeps_the_weights_and_the_optimizers_state():
    def after_two_steps(rebinds):
        module = ready(jobs.classifier())
        module.init_optimizer(optimizer="adam")
        for _ in range(2):
            module.forward_backward(batch_of(8))
            module.update()
            if rebinds:
                module.bind([("data", (8, 4))], [("softmax_label", (8,))], force_rebind=True)
        return params_of(module)

    assert_close(after_two_steps(True), after_two_steps(False), 0)


def test_the_end_of_an_epoch_does_not_round_a_float16_modules_weights():
    layer = mx.sym.FullyConnected(mx.sym.Variable("data").astype("float16"), num_hidden=1, no_bias=True, name="layer")
    module = mx.mod.Module(mx.sym.MakeLoss(layer), label_names=None)
    options = {"optimizer_params": {"learning_rate": 5e-5}, "initializer": mx.init.One(), "eval_metric": "loss"}
    module.fit(mx.io.NDArrayIter(np.ones((1, 1)), batch_size=1), num_epoch=100, **options)
    assert params_of(module)["layer_weight"].item() == pytest.approx(0.995, abs=5e-4)


def test_an_operators_counters_survive_a_checkpoint(tmp_path):
    def forward(op, is_train, req, in_data, out_data, aux):
        aux[0] += 1
        aux[1] += len(in_data[0])
        op.assign(out_data[0], req[0], in_data[0])

    counter = define(forward, None, aux=["calls", "rows"], infer_shape=lambda prop, given: (given, given, [(1,)] * 2))
    module = mx.mod.Module(jobs.classifier(lambda hidden: counter(hidden, name="count")), context=contexts(2))
    module.fit(mx.io.NDArrayIter(*jobs.rows(), batch_size=8), num_epoch=1)
    module.save_checkpoint(str(tmp_path / "net"), 1)
    saved = mx.model.load_checkpoint(str(tmp_path / "net"), 1)[2]
    assert {name: array.asscalar() for name, array in saved.items()} == {"count_calls": 3, "count_rows": 12}


def test_an_input_whose_gradient_is_not_requested_has_none():
    net = mx.sym.MakeLoss(mx.sym.var("left") * mx.sym.var("right"))
    module = mx.mod.Module(net, ["left", "right"], None)
    module.bind([("left", (1, 1)), ("right", (1, 1))], inputs_need_grad=True, grad_req={"left": "null"})
    module.init_params()
    module.forward_backward(mx.io.DataBatch([mx.nd.array([[2]]), mx.nd.array([[3]])], []))
    left, right = module.get_input_grads()
    assert (left, right.asscalar()) == (None, 2)
