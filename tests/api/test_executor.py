import copy
import re

import numpy as np
import pytest

import oarlock_mx as mx

x = mx.sym.var("x")


def layers():
    hidden = mx.sym.BatchNorm(mx.sym.FullyConnected(x, num_hidden=3, name="fc"), fix_gamma=False, name="bn")
    return mx.sym.MakeLoss(mx.sym.relu(hidden, name="act"), name="loss")


def bound(ctx):
    executor = layers().simple_bind(ctx, x=(4, 2))
    rng = np.random.default_rng(0)
    for array in executor.arg_arrays:
        array[:] = rng.normal(size=array.shape)
    return executor


def test_a_monitor_sees_each_output_and_changes_nothing(ctx):
    plain, watched, seen = bound(ctx), bound(ctx), {}
    watched.set_monitor_callback(seen.__setitem__)
    for executor in (plain, watched):
        assert len(executor.forward(True)) == 1
        executor.backward()
    assert list(seen) == ["fc_output", "bn_output", "act_output", "loss_output"]
    np.testing.assert_array_equal(seen["act_output"].asnumpy(), np.maximum(seen["bn_output"].asnumpy(), 0))
    for one, other in zip(plain.grad_arrays + plain.aux_arrays, watched.grad_arrays + watched.aux_arrays):
        np.testing.assert_allclose(one.asnumpy(), other.asnumpy(), atol=1e-5)


def test_a_monitor_sees_inputs_if_asked(ctx):
    executor, names = bound(ctx), []
    executor.set_monitor_callback(lambda name, _: names.append(name), monitor_all=True)
    executor.forward()
    assert names[:8] == ["x", "fc_data", "fc_weight", "fc_weight", "fc_bias", "fc_bias", "fc_output", "bn_data"]


def test_a_smaller_executor_shares_memory_and_a_larger_one_only_weights(ctx):
    executor = (x * 2).simple_bind(ctx, x=(3, 2))
    executor.arg_dict["x"][:] = np.arange(6).reshape(3, 2)
    executor.reshape(x=(2, 2)).forward()
    assert executor.outputs[0].asnumpy().tolist() == [[0, 2], [4, 6], [0, 0]]
    executor = bound(ctx)
    larger = executor.reshape(allow_up_sizing=True, x=(5, 2))
    assert not larger.arg_dict["x"].asnumpy().any()
    assert larger.arg_dict["fc_weight"] is executor.arg_dict["fc_weight"]


def test_only_a_bound_array_can_be_reshaped_to_its_first_elements(ctx):
    data = mx.nd.arange(6).reshape(3, 2)
    with pytest.raises(ValueError):
        data.reshape((2, 2))
    (x * 2).bind(ctx, [data])
    smaller = (x * 2).bind(ctx, [data.reshape((2, 2))])
    data[0] = 7
    assert smaller.forward()[0].asnumpy().tolist() == [[14, 14], [4, 6]]
    with pytest.raises(ValueError):
        data.reshape((4, 2))


def test_debug_str_shows_that_gradients_take_memory():
    def megabytes(grad_req):
        text = x.tanh().tanh().tanh().tanh().simple_bind(mx.cpu(), grad_req, x=(2**19,)).debug_str()
        return int(re.fullmatch(r"Total (\d+) MB allocated", text.split("\n")[-3])[1])

    assert megabytes("write") > megabytes("null") > 0


def test_arguments_are_replaced_in_order():
    assert layers()(mx.sym.var("y"), mx.sym.var("w")).list_arguments()[:3] == ["y", "w", "fc_bias"]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_has_its_own_attributes(duplicate):
    original = layers()
    duplicate(original)._set_attr(lr_mult="2")
    assert original.attr("lr_mult") is None
    assert duplicate(original).tojson() == original.tojson()


def test_partial_inference_gives_what_is_already_decided():
    net = mx.sym.Convolution(x.astype("float16"), kernel=(3, 3), num_filter=8)
    assert net.infer_shape_partial(x=(1, 0, 0, 0))[0] == [(1, 0, 0, 0), (8, 0, 3, 3), (8,)]
    assert net.infer_type_partial()[0] == [None, np.float16, np.float16]


def test_a_symbol_has_no_values():
    with pytest.raises(mx.base.NotImplementedForSymbol, match="asnumpy"):
        x.asnumpy()


def test_values_that_are_not_numbers_are_found(ctx):
    values = np.array([1, np.nan, np.inf, -np.inf], "float32")
    for name in ("isnan", "isinf", "isfinite"):
        found = getattr(mx.nd.contrib, name)(mx.nd.array(values)).asnumpy()
        np.testing.assert_array_equal(found, getattr(np, name)(values).astype("float32"), strict=True)


def test_shared_arguments_are_the_other_executors_own():
    net = mx.sym.BatchNorm(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="layer"), name="norm")
    first = net.simple_bind(mx.cpu(), data=(4, 3))
    second = net.simple_bind(mx.cpu(), shared_arg_names=["layer_weight"], shared_exec=first, data=(2, 3))
    for role, shared in [
        ("arg_dict", ["layer_weight"]),
        ("grad_dict", ["layer_weight"]),
        ("aux_dict", [*first.aux_dict]),
    ]:
        assert [name for name, array in getattr(second, role).items() if array is getattr(first, role)[name]] == shared
