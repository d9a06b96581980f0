import numpy as np
import pytest

import oarlock_mx as mx
from tests.support.compare import assert_close

DTYPES = ["float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"]


def save(mx, path, dtype, named):
    values = np.arange(24).reshape(2, 3, 4) * 1.25
    arrays = [mx.nd.array(each.astype(dtype), dtype=dtype) for each in (values, values[0, 0, 1:2])]
    mx.nd.save(path, dict(zip(["arg:w", "größe"], arrays)) if named else arrays)


def load(mx, path):
    arrays = mx.nd.load(path)
    if isinstance(arrays, dict):
        return {name: array.asnumpy() for name, array in arrays.items()}
    return [array.asnumpy() for array in arrays]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_reads_the_others_file_and_the_bytes_are_the_same(mxnet, tmp_path, dtype, named):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    save(mx, str(ours), dtype, named)
    mxnet(save, str(theirs), dtype, named)
    assert_close(load(mx, str(theirs)), mxnet(load, str(ours)), tolerance=0)
    assert ours.read_bytes() == theirs.read_bytes()


def test_bfloat16_passes_through_mxnet(mxnet, tmp_path):
    def copy(mx, source, target):
        mx.nd.save(target, mx.nd.load(source))

    save(mx, tmp_path / "ours", "bfloat16", True)
    mxnet(copy, str(tmp_path / "ours"), str(tmp_path / "copy"))
    assert_close(load(mx, tmp_path / "copy"), load(mx, tmp_path / "ours"), tolerance=0)


def test_scalars_and_empty_arrays_saved_with_numpy_semantics(mxnet, tmp_path):
    def save_odd_shapes(mx, path):
        with mx.np_shape(True):
            mx.nd.save(path, [mx.nd.ones(()), mx.nd.ones((0, 3)), mx.nd.ones((2,))])

    mxnet(save_odd_shapes, str(tmp_path / "odd"))
    assert_close(load(mx, tmp_path / "odd"), [np.ones(shape, np.float32) for shape in (1, (0, 3), 2)])


@pytest.mark.parametrize("pattern", ["cifar_*/*.params", "lffd_*/*.params", "legacy_*/*.v0"])
def test_published_arrays(agree, real_models, pattern):
    (path,) = real_models.glob(pattern)
    agree(load, str(path), tolerance=0)


@pytest.mark.parametrize("folder", ["cifar_*", "lffd_*", "legacy_*", "sym_resnet152", "sym_squeezenet_v12"])
def test_published_symbols_mean_the_same_before_and_after_saving(mxnet, real_models, tmp_path, folder):
    def outline(mx, path):
        symbol = mx.sym.load(path)
        rates = {
            name: attrs["__lr_mult__"] for name, attrs in sorted(symbol.attr_dict().items()) if "__lr_mult__" in attrs
        }
        return symbol.list_arguments(), symbol.list_auxiliary_states(), symbol.list_outputs(), rates

    (path,) = real_models.glob(f"{folder}/*.json")
    mx.sym.load(path).save(tmp_path / "saved.json")
    expected = mxnet(outline, str(path))
    assert outline(mx, path) == expected
    assert mxnet(outline, str(tmp_path / "saved.json")) == expected


def test_a_published_detector_computes_what_mxnet_does_unfused(agree, real_models):
    """MXNet's oneDNN fusion miscomputes one of this model's sums, and the outputs stored beside it have that fault."""

    def outputs(mx, symbol_file, params_file):
        import os
        from unittest import mock

        data = mx.nd.array(np.random.RandomState(0).uniform(0, 1, (1, 3, 256, 256)))
        arrays = {key[4:]: array for key, array in mx.nd.load(params_file).items()}
        with mock.patch.dict(os.environ, MXNET_SUBGRAPH_BACKEND="NONE"):
            executor = mx.sym.load(symbol_file).bind(mx.cpu(), {**arrays, "data": data})
        return [output.asnumpy() for output in executor.forward()]

    agree(outputs, *(str(next(real_models.glob(f"lffd_*/*.{kind}"))) for kind in ("json", "params")), tolerance=1e-4)
