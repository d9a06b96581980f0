import numpy as np
import pytest
from null_gpu.card import card

import oarlock
import oarlock_mx as mx
from oarlock import _demo
from tests.support.training import fit


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_demo_runs_on_its_tuned_kernels_through_the_service(dtype, monkeypatch):
    monkeypatch.setenv("NULL_GPU_COMPILES", "1")
    train, held_out = _demo.digits()
    with oarlock.local(2, "gpu") as client:
        settings = {"batch_size": _demo.BATCH_SIZE, "epochs": 3, "optimizer": "adam", "metrics": ["accuracy"]}
        job = client.submit(_demo.network(), train=train, validation=held_out, dtype=dtype, **settings)
        job.wait(progress=False)
        assert [line.text for line in job.logs() if "not used" in line.text] == []
        kernels = {kernel for used in job.status().kernels.values() for kernel in used}
        assert kernels == {"cudnn", "cublaslt", "cuda", "python", "cuda graph"}


def test_attention_is_one_graph_of_half_precision_products():
    tokens = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=16, flatten=False)
    weights = mx.sym.softmax(mx.sym.batch_dot(tokens, tokens, transpose_b=True))
    mixed = mx.sym.dot(mx.sym.batch_dot(weights, tokens), mx.sym.Variable("mix_weight", shape=(16, 16)))
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mixed, num_hidden=2), name="softmax")
    before = card.work.copy()
    with mx.gpu():
        kernels = fit(net, (np.zeros((48, 8, 16), "f"), np.zeros(48)), 8, dtype="bfloat16").kernels
    assert (kernels["attention", "cudnn"], kernels["dot", "cublas"], kernels["step", "cuda graph"]) == (1, 1, 1)
    assert (card.work - before).graphs >= 3


def test_a_modules_fit_waits_only_for_the_batches_that_it_logs():
    net, waits = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=2), name="softmax"), []
    callbacks = [mx.callback.Speedometer(8, 10), lambda _: waits.append(card.work.waits)]
    batches = mx.io.NDArrayIter(np.zeros((120, 16), "f"), np.zeros(120), 8)
    module = mx.mod.Module(net, context=mx.gpu())
    module.fit(batches, eval_metric=["acc", "ce"], batch_end_callback=callbacks, num_epoch=1)
    assert [batch for batch in range(4, 15) if waits[batch] > waits[batch - 1]] == [10]
