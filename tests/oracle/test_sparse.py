"""Sparse arrays: the storage and values of results, lazy updates, and files."""

import numpy as np
import pytest

import oarlock_mx as mx


def test_results_have_mxnets_storage_and_values(agree):
    def compute(mx):
        nd, rng = mx.nd, np.random.RandomState(0)
        x, y = (nd.array(rng.randn(5, 4) * (rng.rand(5, 4) < 0.5) * (rng.rand(5, 1) < 0.7)) for _ in "xy")
        names = {"nd": nd, "x": x, "y": y, "c": x.tostype("csr"), "d": y.tostype("csr"), "ids": nd.array([3, 0, 4])}
        names.update(r=x.tostype("row_sparse"), s=y.tostype("row_sparse"))
        lines = """
            c + d, r - s, r * y, y * r, c * 2, c + 1, -r, c > 0, r >= 0, c.tanh(), c.cos(), r.clip(-1, 1)
            c[1:4], c[2], nd.slice(c, (1, 1), (4, 3)), nd.take(c, ids), nd.concat(c, d, dim=0)
            c.sum(axis=0), c.mean(axis=1, keepdims=True), r.norm(), r.sum(), c.astype('float64'), nd.add_n(r, s, r)
            c / y[0].exp(), c * y[:, :1], c - y[0], nd.sparse.retain(r, ids.sort()), c.T
            nd.dot(c, y.T), nd.dot(c, y, transpose_a=True), nd.dot(y.T, c), nd.dot(c, y.T.tostype('row_sparse'))
            nd._internal._square_sum(r, axis=1, keepdims=True), nd.contrib.getnnz(c, axis=1), c.indptr, r.indices
        """
        results = [each for line in lines.strip().splitlines() for each in eval(line.strip(), names)]
        return [[np.array(["default", "row_sparse", "csr"].index(each.stype)), each.asnumpy()] for each in results]

    agree(compute)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sgd", {"momentum": 0.9}),
        ("sgd", {"momentum": 0.9, "lazy_update": False}),
        ("nag", {}),
        # MXNet takes its decay from the weight after it has changed it.
        ("nag", {"momentum": 0.9, "wd": 0}),
        ("adam", {}),
        ("adagrad", {"wd": 0}),
        ("groupadagrad", {"wd": 0}),
        ("ftrl", {}),
        ("rmsprop", {}),
        ("signum", {}),
        ("adadelta", {}),
    ],
    ids=str,
)
def test_an_update_is_lazy_where_mxnets_is(agree, name, options, stype):
    def train(mx, name, options, stype):
        rng = np.random.RandomState(0)
        updater = mx.optimizer.get_updater(mx.optimizer.create(name, **{"learning_rate": 0.1, "wd": 0.1, **options}))
        weight = mx.nd.array(rng.randn(6, 3)).tostype(stype)
        for rows in ([0, 2], [2, 5], [1]):
            updater(0, mx.nd.sparse.row_sparse_array((rng.randn(len(rows), 3), rows), (6, 3), dtype="f"), weight)
        return weight.asnumpy()

    agree(train, name, options, stype)


@pytest.mark.parametrize("layer", ["plain", "hybridized", "contrib"])
def test_gluon_trains_a_table(agree, layer):
    def train(mx, layer):
        gluon, rng, contexts = mx.gluon, np.random.RandomState(0), [mx.cpu(0), mx.cpu(1)]
        net = gluon.nn.Sequential() if layer == "contrib" else gluon.nn.HybridSequential()
        table = (
            gluon.contrib.nn.SparseEmbedding(20, 3)
            if layer == "contrib"
            else gluon.nn.Embedding(20, 3, "f", None, True)
        )
        net.add(table, gluon.nn.Dense(2, in_units=6))
        net.initialize(ctx=contexts)
        net.hybridize(layer == "hybridized")
        parameters = list(net.collect_params().values())
        for each in parameters:
            each.set_data(mx.nd.array(rng.randn(*each.shape)).tostype(each._stype))
        trainer = gluon.Trainer(parameters, "adam", {"learning_rate": 0.1, "wd": 0.1})
        for _ in range(3):
            with mx.autograd.record():
                losses = [net(mx.nd.array(rng.randint(20, size=(2, 2)), ctx)) ** 2 for ctx in contexts]
            mx.autograd.backward(losses)
            trainer.step(4)
        return [each._reduce().asnumpy() for each in parameters], table.weight.grad(mx.cpu(1)).indices.asnumpy()

    agree(train, layer)


@pytest.mark.parametrize("contexts", [1, 2])
def test_a_module_trains_on_csr_batches(agree, contexts):
    def train(mx, contexts):
        sym, rng = mx.sym, np.random.RandomState(0)
        x, v = sym.var("data", stype="csr"), sym.var("v_weight", shape=(30, 2), stype="row_sparse")
        squares = sym.dot(x.square(), sym._internal._square_sum(v, axis=1, keepdims=True))
        net = sym.dot(x, v).square().sum(1, keepdims=True) - squares + sym.dot(x, sym.var("w_weight", shape=(30, 1)))
        net = sym.LinearRegressionOutput(net, name="softmax")
        data = mx.nd.array(rng.rand(12, 30) * (rng.rand(12, 30) < 0.1)).tostype("csr")
        batches = [mx.io.DataBatch([data[at : at + 4]], [mx.nd.array(rng.randn(4, 1))]) for at in (0, 4, 8)]
        module = mx.mod.Module(net, context=[mx.cpu(at) for at in range(contexts)])
        module.bind([("data", (4, 30))], [("softmax_label", (4, 1))])
        start = {"v_weight": mx.nd.array(rng.rand(30, 2)).tostype("row_sparse"), "w_weight": mx.nd.ones((30, 1))}
        module.set_params(start, {})
        module.init_optimizer("device", "sgd", {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.1})
        for batch in batches:
            # On several contexts, MXNet's `_square_sum` needs all rows.
            rows = batch.data[0].indices if contexts == 1 else mx.nd.arange(30, dtype="int64")
            module.prepare(batch, lambda batch, rows=rows: {"v_weight": rows})
            module.forward_backward(batch)
            module.update()
        module.prepare(None, lambda batch: {"v_weight": mx.nd.arange(30, dtype="int64")})
        return {name: array.asnumpy() for name, array in module.get_params()[0].items()}

    agree(train, contexts)


def test_files_pass_both_ways(mxnet, tmp_path):
    def save(mx, path):
        dense = mx.nd.array([[0, 1, 2], [0, 0, 0], [3, 0, 0]], dtype="float64")
        mx.nd.save(path, [each.tostype(stype) for each in (dense, dense * 0) for stype in ("csr", "row_sparse")])

    def load(mx, path):
        return [(each.stype, each.asnumpy().tolist(), np.dtype(each.dtype).name) for each in mx.nd.load(path)]

    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    save(mx, ours)
    mxnet(save, theirs)
    assert load(mx, theirs) == load(mx, ours) == [*map(tuple, mxnet(load, ours))] == [*map(tuple, mxnet(load, theirs))]


def test_libsvm_batches(agree, tmp_path):
    def read(mx, path):
        batches, found = mx.io.LibSVMIter(data_libsvm=path, data_shape=(4,), batch_size=2), []
        for is_later in (False, True):
            # Not after the last pass: MXNet crashes if its iterator is freed while that reads ahead.
            if is_later:
                batches.reset()
            found += [[each.data[0].asnumpy(), each.label[0].asnumpy(), np.array(each.pad)] for each in batches]
        return found

    (tmp_path / "rows").write_text("1 0:0.5 3:2\n-1\n2 1:-1e-2 2:4\n")
    agree(read, str(tmp_path / "rows"))
