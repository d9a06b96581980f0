import re

import pytest

import oarlock_mx as mx


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda: mx.np.random.uniform(size=3), "mx.np.random.uniform"),
        (lambda: mx.npx.set_np(), "mx.npx.set_np"),
        (lambda: mx.nd.sparse.csr_matrix((2, 2)), "mx.nd.sparse.csr_matrix"),
        (lambda: mx.sym.sparse.dot(), "mx.sym.sparse.dot"),
        (lambda: mx.rtc.CudaModule(""), "mx.rtc.CudaModule"),
        (lambda: mx.contrib.onnx.export_model(), "mx.contrib.onnx.export_model"),
        (lambda: mx.util.set_np(), "set_np"),
        (lambda: mx.util.np_array().__enter__(), "np_array"),
    ],
)
def test_what_is_absent_fails_by_name(use, name):
    with pytest.raises(mx.MXNetError, match=f"{name}.* is not supported.*docs/mxnet.md"):
        use()


def test_what_is_absent_can_be_named_until_it_is_used():
    class Kernels(mx.rtc.CudaModule):
        pass

    @mx.use_np
    class Block:
        pass

    @mx.util.use_np_array
    def function():
        pass

    assert not isinstance(mx.nd.ones(1), mx.nd.sparse.RowSparseNDArray)
    for unusable, name in ((Kernels, "CudaModule"), (Block, "use_np"), (function, "use_np_array")):
        with pytest.raises(mx.MXNetError, match=name):
            unusable()


def test_unknown_names_are_attribute_errors():
    with pytest.raises(AttributeError, match=r"oarlock_mx\.tvmop is not supported"):
        _ = mx.tvmop


def test_numpy_semantics_can_be_turned_off():
    with mx.np_shape(False):
        assert not mx.is_np_shape()
    assert mx.set_np_shape(False) is False


def test_features_describe_this_machine():
    features = mx.runtime.Features()
    assert features.is_enabled("cuda") == (mx.util.get_gpu_count() > 0)
    assert not features.is_enabled("MKLDNN")
    with pytest.raises(RuntimeError, match="no feature 'warp'"):
        features.is_enabled("warp")


def test_contrib_has_other_names():
    assert (mx.contrib.nd, mx.contrib.symbol) == (mx.nd.contrib, mx.sym.contrib)


def test_a_logger_is_set_up_once(tmp_path):
    for _ in range(2):
        logger = mx.log.get_logger(str(tmp_path), str(tmp_path / "log"), level=mx.log.INFO)
    logger.info("hello")
    logger.handlers.pop().close()
    assert re.fullmatch(r"I\d{4} [\d:]{8} \d+ \S+\] hello\n", (tmp_path / "log").read_text())


def test_a_bulk_size_lasts_for_its_block():
    with mx.engine.bulk(8):
        assert mx.engine.set_bulk_size(4) == 8
    assert mx.engine.set_bulk_size(0) == 0


def test_a_summary_counts_a_shared_weight_once(capsys):
    shared = {"weight": mx.sym.var("tied_weight"), "num_hidden": 3, "no_bias": True}
    net = mx.sym.FullyConnected(mx.sym.FullyConnected(mx.sym.var("data"), **shared), **shared)
    mx.viz.print_summary(net, {"data": (2, 3)})
    assert "Total params: 9\n" in capsys.readouterr().out


def test_the_default_context_can_be_assigned_within_a_scope():
    with mx.cpu(1):
        mx.Context.default_ctx = mx.cpu(2)
        assert mx.nd.ones(1).context == mx.cpu(2)
    assert mx.Context.default_ctx == mx.cpu(0)


def test_initializers_are_equal_if_their_settings_are():
    assert mx.init.Constant(mx.nd.ones(2)) == mx.init.Constant(mx.nd.ones(2)) != mx.init.Constant(2)
    assert mx.init.Uniform(1) != mx.init.Normal(1)


def test_an_operators_arguments_are_listed():
    found = mx.operator.get_operator_arguments("slice_axis")
    assert (found.narg, found.names[:2], found.types[1]) == (4, ["data", "axis"], "int, required")


def test_a_gpus_memory_is_reported(ctx):
    ctx.empty_cache()
    if ctx.device_type == "gpu":
        free, total = mx.context.gpu_memory_info(ctx.device_id)
        assert 0 < free <= total
