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

    def stepped(norm, count, is_hybridized):
        net, contexts = mx.gluon.nn.HybridSequential(), [mx.gpu(i) for i in range(count)]
        net.add(mx.gluon.nn.Dense(5, "tanh", in_units=4), norm(in_channels=5), mx.gluon.nn.Dense(3, in_units=5))
        mx.random.seed(0)
        net.initialize(mx.init.Normal(1), contexts)
        net.hybridize(is_hybridized)
        trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
        for data in np.random.default_rng(0).normal(size=(2, 7, 4)):
            with mx.autograd.record():
                losses = [net(part) ** 2 for part in mx.gluon.utils.split_and_load(data, contexts, even_split=False)]
            for loss in losses:
                loss.backward()
            trainer.step(7)
        return [parameter.data(contexts[-1]).asnumpy() for parameter in net.collect_params().values()]

    for is_hybridized in (False, True):
        in_parts = stepped(mx.gluon.contrib.nn.SyncBatchNorm, 3, is_hybridized)
        for pair in zip(in_parts, stepped(mx.gluon.nn.BatchNorm, 1, False)):
            np.testing.assert_allclose(*pair, 1e-4, 1e-5)
"""


def test_a_module_and_a_block_on_two_workers_normalize_the_whole_batch(tmp_path):
    (tmp_path / "train.py").write_text(textwrap.dedent(SCRIPT))
    done = run(tmp_path, "--workers", "2", "--shards", "3", "train.py")
    assert done.returncode == 0, done.stderr
