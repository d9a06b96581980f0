"""What goes to and comes from other libraries: DLPack, MXNet's pickles and model files, and TensorBoard."""

import pickle

import numpy as np
import pytest

import oarlock_mx as mx


def test_a_capsule_shares_memory_once():
    source = mx.nd.arange(3)
    shared = mx.nd.from_dlpack(capsule := mx.nd.to_dlpack_for_write(source))
    shared += 1
    assert source.asnumpy().tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="still unused"):
        mx.nd.from_dlpack(capsule)


def test_an_array_is_read_from_mxnets_form_of_pickle(tmp_path):
    mx.nd.save(tmp_path / "one", mx.nd.array([[1, 2]], dtype="int32"))

    class AsMXNetPickles:
        def __reduce__(self):
            return mx.nd.NDArray, (None,), {"handle": bytearray((tmp_path / "one").read_bytes()[24:-8])}

    array = pickle.loads(pickle.dumps(AsMXNetPickles()))
    assert (array.asnumpy().tolist(), array.dtype) == ([[1, 2]], np.int32)


def test_a_saved_block_loads_whatever_its_children_are_called(tmp_path):
    def build():
        net = mx.gluon.nn.Sequential()
        for layer in (mx.gluon.nn.Dense(3), mx.gluon.nn.BatchNormReLU()):
            net.register_child(layer, layer.name)
        return net

    first, second, data = build(), build(), mx.nd.array([[1, 2], [-1, -2]])
    first.initialize()
    first.hybridize()
    expected = first(data).asnumpy()
    first.save(prefix := str(tmp_path / "net"))
    second.load(prefix)
    assert second[0]._active
    assert (second(data).asnumpy() == expected).all()
    assert expected.min() == 0 < expected.max()
    with pytest.raises(mx.MXNetError, match="has no Dense"):
        mx.gluon.nn.Dense(3).load(prefix)


def test_metrics_become_tensorboard_curves(tmp_path):
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

    metric = mx.metric.MAE()
    metric.update([mx.nd.ones(2)], [mx.nd.ones(2) * 3])
    callback = mx.contrib.tensorboard.LogMetricsCallback(tmp_path, "train")
    callback(mx.model.BatchEndParam(epoch=4, nbatch=0, eval_metric=metric, locals=None))
    callback.summary_writer.close()
    events = EventFileLoader(str(next(tmp_path.iterdir()))).Load()
    assert [(event.step, value.tag) for event in events for value in event.summary.value] == [(4, "train-mae")]
