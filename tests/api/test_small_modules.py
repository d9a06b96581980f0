import bz2
import itertools
import re

import numpy as np
import pytest

import oarlock_mx as mx


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda: mx.rtc.CudaModule(""), "mx.rtc.CudaModule"),
        (lambda: mx.contrib.quantization.quantize_model(), "mx.contrib.quantization.quantize_model"),
        (lambda: mx.library.load("operators.so"), "mx.library.load"),
    ],
)
def test_what_is_absent_fails_by_name(use, name):
    with pytest.raises(mx.MXNetError, match=f"{name}.* is not supported.*docs/mxnet.md"):
        use()


def test_what_is_absent_can_be_named_until_it_is_used():
    class Kernels(mx.rtc.CudaModule):
        pass

    assert not isinstance(mx.nd.ones(1), mx.rtc.CudaKernel) and not hasattr(mx.rtc, "anything")
    with pytest.raises(mx.MXNetError, match="CudaModule"):
        Kernels()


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


def test_scopes_show_their_contents_under_mxnets_names():
    with mx.AttrScope(a="1"), mx.AttrScope(b="2"), mx.name.NameManager() as manager:
        manager.get(None, "relu")
        assert (mx.AttrScope.current._attr, manager._counter) == ({"a": "1", "b": "2"}, {"relu": 1})
    with mx.gluon.block._BlockScope(mx.gluon.Block("net_")):
        assert mx.gluon.block._BlockScope.create(None, None, "part")[0] == "net_part0_"


def test_a_name_manager_goes_on_from_an_earlier_pickle():
    manager = mx.name.NameManager.__new__(mx.name.NameManager)
    manager.__setstate__({"_counts": {"relu": itertools.count(4)}})
    assert manager.get(None, "relu") == "relu4"


def test_a_sequential_that_could_be_one_graph_says_so():
    net = mx.gluon.nn.Sequential()
    net.add(mx.gluon.nn.Flatten())
    with pytest.warns(UserWarning, match="HybridSequential"):
        net.hybridize()


def test_a_loader_can_be_built_from_its_parts():
    parts, batches = mx.gluon.data.dataloader, {}
    keys, answers = parts.Queue(), parts.SimpleQueue()
    keys.put((0, [2, 0]))
    keys.put((None, None))
    parts.worker_loop_v1([5, 6, 7], keys, answers, mx.nd.array)
    answers.put((None, None))
    parts.fetcher_loop_v1(answers, batches)
    assert batches[0].asnumpy().tolist() == [7, 5]


def test_an_archive_that_is_there_is_unpacked(tmp_path):
    (tmp_path / "rows.bz2").write_bytes(bz2.compress(b"1 2"))
    mx.test_utils.get_bz2_data(str(tmp_path), "rows", (tmp_path / "rows.bz2").as_uri(), "rows.bz2")
    assert (tmp_path / "rows").read_bytes() == b"1 2"


def test_small_names_behave():
    assert mx.runtime.Features() is mx.runtime.Features()
    assert mx.util.set_module("elsewhere")(lambda: None).__module__ == "elsewhere"
    assert mx.test_utils.get_tolerance(mx.nd.ones(1), {}, mx.test_utils.default_rtols()) == 1e-4
    with mx.contrib.autograd.TrainingStateScope(True):
        assert mx.autograd.is_recording()
    with pytest.raises(mx.MXNetError, match="no interpolation"):
        mx.image.image.imresize(mx.nd.ones((2, 2, 3)), 1, 1, interp=-1)


def test_a_shared_numpy_array_is_written_only_through_its_ndarray():
    source = np.zeros(2, np.float32)
    for at in range(2):
        mx.nd.from_numpy(source)[at] = 5
    with pytest.raises(ValueError, match="read-only"):
        source[0] = 1
    assert source.tolist() == [5, 5]


def test_questions_about_an_index():
    everything = slice(None)
    expanded = mx.nd.indexing_key_expand_implicit_axes
    assert expanded((None, ..., 1), (2, 3, 4)) == ((None, everything, everything, 1), -1)
    assert expanded(True, (2,)) == ((everything,), 1)
    assert [mx.nd.get_indexing_dispatch_code(key) for key in ((1, None, everything), (1, [0]))] == [0, 1]
    assert mx.nd.get_oshape_of_gather_nd_op((2, 3, 4), (1, 5, 6)) == (5, 6, 3, 4)


def test_an_executor_gives_back_its_symbol():
    symbol = mx.sym.var("x") + mx.sym.contrib.uniform(shape=(2,))
    assert symbol.simple_bind(mx.cpu(), x=(2,)).get_optimized_symbol().tojson() == symbol.tojson()


def test_the_private_functions_behind_arrays_and_images():
    internal, target = mx.nd._internal, mx.nd.zeros((2, 3))
    assert internal._set_value(4, out=target).sum().asscalar() == 24
    assert internal._onehot_encode(mx.nd.array([2, 0]), target).asnumpy().tolist() == [[0, 0, 1], [1, 0, 0]]
    assert internal._copyto(mx.nd.ones((2, 3)), out=target).sum().asscalar() == 6
    framed = internal._cvcopyMakeBorder(internal._cvimresize(mx.nd.ones((2, 2, 3)), 4, 3), 1, 1, 0, 0)
    assert framed.shape == (5, 4, 3)


def test_numpys_functions_are_listed_and_found_by_their_operators():
    from oarlock_mx import numpy_dispatch_protocol as dispatched
    from oarlock_mx.numpy_op_signature import _get_builtin_op

    assert {"sum", "linalg.norm"} <= {
        *dispatched._NUMPY_ARRAY_FUNCTION_LIST
    } and "add" in dispatched._NUMPY_ARRAY_UFUNC_LIST
    assert (_get_builtin_op("_np_linalg_norm"), _get_builtin_op("relu")) == (mx.np.linalg.norm, None)
