import textwrap

from tests.scripts.test_scripts import run

SCRIPT = """
    import mxnet as mx, numpy as np

    def trained(norm, contexts, **attributes):
        net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, no_bias=True, name="layer")
        net = mx.sym.SoftmaxOutput(norm(net, fix_gamma=False, name="norm", **attributes), name="softmax")
        data = np.random.default_rng(0).normal(size=(21, 4))
        module = mx.mod.Module(net, context=[mx.gpu(i) for i in range(contexts)])
        mx.random.seed(0)
        rows = mx.io.NDArrayIter(data, data[:, :3].argmax(1), 7)
        module.fit(rows, num_epoch=2, initializer=mx.init.Normal(1), optimizer_params={"learning_rate": 0.5})
        return {name: array.asnumpy() for arrays in module.get_params() for name, array in arrays.items()}

    in_parts = trained(mx.sym.contrib.SyncBatchNorm, 3, ndev=3, key="norm")
    for name, whole in trained(mx.sym.BatchNorm, 1).items():
        np.testing.assert_allclose(in_parts[name], whole, 1e-4, 1e-5)
"""


def test_a_module_on_two_workers_normalizes_the_whole_batch(tmp_path):
    (tmp_path / "train.py").write_text(textwrap.dedent(SCRIPT))
    done = run(tmp_path, "--workers", "2", "--shards", "3", "train.py")
    assert done.returncode == 0, done.stderr
