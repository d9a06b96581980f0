"""What detector programs do with modules: rebinding, sharing, reaching inside, and building their own."""

import sys
import types

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx.executor_manager import _split_input_slice
from oarlock_mx.module.executor_group import DataParallelExecutorGroup
from tests.api.test_module import batch_of, contexts, params_of, ready
from tests.support import jobs
from tests.support.compare import assert_close
from tests.support.custom_operators import define, passing_through

MOMENTUM = {"learning_rate": 0.5, "momentum": 0.9, "wd": 0.1}


def training(net=None, **options):
    module = ready(jobs.classifier() if net is None else net, **options)
    module.init_optimizer(optimizer_params=MOMENTUM)
    return module


def step(module, rows=8):
    module.forward_backward(batch_of(rows))
    module.update()
    return params_of(module)


def sharing(owner, rows, **options):
    module = mx.mod.Module(owner.symbol, context=owner._context, **options)
    module.bind([("data", (rows, 4))], [("softmax_label", (rows,))], shared_module=owner)
    return module


def test_a_new_module_for_every_shape_trains_as_one_module_does_and_keeps_its_operators(ctx):
    firsts = []
    net = jobs.classifier(passing_through(lambda phase, calls, _: firsts.append((phase, calls) == ("forward", 1))))
    plain, current = training(net, count=2), training(net, count=2)
    expected = [step(plain, rows) for rows in (4, 6, 4, 6, 4)]
    firsts.clear()
    assert_close([step(current := sharing(current, rows), rows) for rows in (4, 6, 4, 6, 4)], expected)
    assert sum(firsts) == 2 * 2


def test_a_module_leaves_alone_the_shared_weights_that_it_has_fixed(ctx):
    owner, unshared = training(), training()
    before, _ = step(owner), step(unshared)
    after = step(sharing(owner, 8, fixed_param_names=["layer_weight"]))
    np.testing.assert_array_equal(after["layer_weight"], before["layer_weight"])
    assert not np.allclose(after["layer_bias"], before["layer_bias"])
    assert_close(owner._updater.states[0].asnumpy(), unshared._updater.states[0].asnumpy())


def test_a_backward_never_uses_the_values_of_another_modules_forward():
    first = training()
    second = sharing(first, 8)
    first.forward(batch_of(8))
    second.forward(batch_of(8))
    with pytest.raises(mx.MXNetError, match="one that shares its weights"):
        first.backward()


def test_a_batch_may_lack_a_label_whose_shape_only_the_binding_gave():
    net = mx.sym.Group([mx.sym.Variable("data") * 2, mx.sym.Variable("boxes")])
    module = mx.mod.Module(net, label_names=["boxes"], context=contexts(2))
    module.bind([("data", (4, 3))], [("boxes", (4, 7, 5))])
    module.init_params()
    module.forward(mx.io.DataBatch([mx.nd.ones((3, 3))], []), is_train=False)
    assert [output.shape for output in module.get_outputs()] == [(3, 3), (3, 7, 5)]


def test_setting_the_arrays_that_get_params_gave_goes_back_to_them():
    module = training()
    before, kept = step(module), module.get_params()
    module.forward_backward(batch_of(8))
    module.update()
    module.set_params(*kept)
    assert_close(params_of(module), before)


def test_a_subclass_may_do_its_steps_through_the_executor_group(ctx):
    class ByHand(mx.mod.Module):
        def forward(self, data_batch, is_train=None):
            self._exec_group.forward(data_batch, is_train)

        def update(self):
            group = self._exec_group
            mx.model._update_params(group.param_arrays, group.grad_arrays, self._updater, len(self._context))

    plain, by_hand = training(count=2), ByHand(jobs.classifier(), context=contexts(2))
    by_hand.bind(plain.data_shapes, plain.label_shapes)
    by_hand.init_params()
    by_hand._exec_group.set_params(*plain.get_params())
    by_hand.init_optimizer(optimizer_params=MOMENTUM)
    assert_close([step(by_hand) for _ in range(3)], [step(plain) for _ in range(3)])
    assert_close(by_hand._updater.states[0].asnumpy(), plain._updater.states[0].asnumpy())
    assert by_hand._exec_group.get_output_shapes() == [("softmax_output", (8, 3))]
    with pytest.raises(AttributeError, match="'slices' of a Module's executor group"):
        _ = by_hand._exec_group.slices


def test_auxiliary_arrays_can_be_written_for_each_context():
    module = ready(jobs.classifier(lambda data: mx.sym.BatchNorm(data, name="norm")), count=2)
    for value, mean in zip((1, 3), module._exec_group.aux_arrays[0], strict=True):
        mean[:] = value
    assert params_of(module)["norm_moving_mean"].tolist() == [2, 2, 2]


def test_the_updater_and_the_kvstore_save_and_load_the_live_states(tmp_path):
    module, resumed = training(count=2), training()
    step(module)
    module._kvstore.save_optimizer_states(tmp_path / "states")
    resumed.set_params(*module.get_params())
    resumed._updater.set_states((tmp_path / "states").read_bytes())
    assert_close(step(resumed), step(module))


def test_a_monitor_sees_the_gradients_and_changes_nothing(ctx):
    net = jobs.classifier(lambda data: mx.sym.BatchNorm(data, name="norm") * data)
    plain, module = training(net, inputs_need_grad=True), training(net, inputs_need_grad=True)
    seen = {}
    module._exec_group.set_monitor_callback(lambda name, array: seen.update({name: array.asnumpy()}))
    assert_close(step(module, 6), step(plain, 6))
    assert_close(seen["layer_backward_output0"], plain.get_input_grads()[0].asnumpy())
    assert_close(seen["layer_backward_output1"], plain._exec_group.grad_arrays[0][0].asnumpy())
    assert len(module.get_input_grads()) == 1


def test_equal_loads_split_as_a_module_does():
    assert _split_input_slice(7, [1, 1, 1]) == [slice(0, 2), slice(2, 4), slice(4, 7)]
    assert _split_input_slice(8, [3, 1]) == [slice(0, 6), slice(6, 8)]
    with pytest.raises(ValueError, match="no rows for some of the 3 contexts"):
        _split_input_slice(2, [1, 1, 1])


def test_an_executor_group_keeps_its_weights_through_reshaping_and_sharing(ctx):
    def group(rows, shared=None):
        shapes = [("data", (rows, 4))], [("softmax_label", (rows,))]
        names = ["layer_weight", "layer_bias"]
        return DataParallelExecutorGroup(jobs.classifier(), contexts(2), None, *shapes, names, True, True, shared)

    module, first = ready(jobs.classifier(), inputs_need_grad=True), group(8)
    second = group(4, first)
    first.set_params(*module.get_params())
    second.reshape([("data", (5, 4))], [("softmax_label", (5,))])
    second.forward(batch_of(5))
    second.backward()
    module.forward_backward(batch_of(5))
    assert_close(second.get_outputs()[0].asnumpy(), module.get_outputs()[0].asnumpy())
    assert_close(second.get_input_grads()[0].asnumpy(), module.get_input_grads()[0].asnumpy())
    assert_close(sum(first.grad_arrays[0]).asnumpy(), module._exec_group.grad_arrays[0][0].asnumpy())
    with pytest.raises(mx.MXNetError, match=r"'layer_weight' is shared with shape \(3, 4\)"):
        second.reshape([("data", (4, 5))], None)


def test_an_operator_may_find_its_gradient_with_the_old_autograd():
    def forward(op, is_train, req, in_data, out_data, aux):
        op.gradients = [mx.nd.zeros_like(in_data[0])]
        mx.contrib.autograd.mark_variables([in_data[0]], op.gradients)
        with mx.contrib.autograd.train_section():
            op.result = mx.nd.tanh(in_data[0])
        op.assign(out_data[0], req[0], op.result)

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        with mx.contrib.autograd.train_section():
            mx.contrib.autograd.compute_gradient([out_grad[0] * op.result])
        op.assign(in_grad[0], req[0], op.gradients[0])

    custom, built_in = (training(jobs.classifier(middle)) for middle in (define(forward, backward), mx.sym.tanh))
    assert_close([step(custom) for _ in range(3)], [step(built_in) for _ in range(3)])


def test_modules_in_a_row_train_as_their_joined_symbol_does():
    def body(data):
        return mx.sym.tanh(mx.sym.FullyConnected(data, num_hidden=4, name="first"))

    joined = training(jobs.classifier()(data=body(mx.sym.Variable("data"))))
    chain = mx.mod.SequentialModule().add(mx.mod.Module(body(mx.sym.Variable("data")), label_names=None))
    chain.add(mx.mod.Module(jobs.classifier(), context=contexts(2)), take_labels=True, auto_wiring=True)
    chain.bind(joined.data_shapes, joined.label_shapes)
    chain.set_params(*joined.get_params())
    chain.init_optimizer(optimizer_params=MOMENTUM)
    assert_close([step(chain, rows) for rows in (8, 6)], [step(joined, rows) for rows in (8, 6)])


def test_modules_in_a_row_need_names_of_their_own():
    chain = mx.mod.SequentialModule()
    for _ in range(2):
        layer = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=4, name="same")
        chain.add(mx.mod.Module(layer, label_names=None), auto_wiring=True)
    chain.bind([("data", (2, 4))])
    with pytest.raises(ValueError, match="Several of the modules have same_weight, same_bias"):
        chain.init_params()


def test_feed_forward_learns_from_arrays_and_comes_back_from_its_files(tmp_path):
    data, labels = jobs.rows(45)
    options = {"num_epoch": 15, "learning_rate": 1.0, "numpy_batch_size": 8, "eval_data": (data, labels)}
    mx.model.FeedForward.create(jobs.classifier(), data, labels, **options).save(tmp_path / "net")
    loaded = mx.model.FeedForward.load(tmp_path / "net", 15, numpy_batch_size=8)
    scores, given, _ = loaded.predict(data, return_data=True)
    np.testing.assert_array_equal(given, data)
    assert 0.9 < np.mean(scores.argmax(axis=1) == labels) == loaded.score(mx.io.NDArrayIter(data, labels, 8))


def test_concurrent_blocks_join_their_outputs():
    layers = mx.gluon.contrib.nn
    for block in (layers.Concurrent(axis=1), layers.HybridConcurrent(axis=1)):
        block.add(layers.Identity(), mx.gluon.nn.Activation("relu"))
        if isinstance(block, mx.gluon.HybridBlock):
            block.hybridize()
        assert block(mx.nd.array([[-1, 2]])).asnumpy().tolist() == [[-1, 2, 0, 2]]


def test_the_c_interface_can_be_imported_but_not_called():
    from oarlock_mx.base import _LIB

    with pytest.raises(AttributeError, match="MXSymbolFree is not supported"):
        _LIB.MXSymbolFree(None)


def test_a_drawing_has_the_layers_and_their_shapes(monkeypatch):
    labels, edges = {}, []
    drawing = types.SimpleNamespace(
        node=lambda key, label, **style: labels.update({key: label}),
        edge=lambda source, target, label: edges.append((labels[source], label)),
    )
    monkeypatch.setitem(sys.modules, "graphviz", types.SimpleNamespace(Digraph=lambda **options: drawing))
    assert mx.viz.plot_network(jobs.classifier(), shape={"data": (8, 4)}) is drawing
    assert edges == [("data", "4"), (r"layer\nFullyConnected", "3"), ("softmax_label", "")]
