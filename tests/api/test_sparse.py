import copy
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import oarlock_mx as mx
from oarlock_jobs.restarts.parts import part_for
from oarlock_mx import autograd, gluon, nd
from tests.support.compare import assert_close
from tests.support.training import fit

VALUES = np.array([[0, 1, 2], [0, 0, 0], [3, 0, -1], [0, 0, 0]], "f")
HUGE = 10**12


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize(
    "line",
    [
        "x.sin() * y + x",
        "nd.dot(x, y, transpose_a=True), nd.dot(x, y, transpose_b=True), nd.dot(x, y[0])",
        "nd.dot(y, x, transpose_a=True), nd.dot(y, x, transpose_b=True), nd.dot(y.T, x)",
        "x.mean(), x.sum(axis=1), x.norm(), x * y[0], nd.concat(x, x, dim=0), nd.slice(x, (1, 1), (3, 3))",
        "nd.take(x, nd.array([2, 2, 7])), nd.sparse.retain(x, nd.array([1, 2])), nd.softmax(x)",
        "nd._internal._square_sum(x, axis=1, keepdims=True), nd.Embedding(nd.array([2, 1, 2]), x, 4, 3)",
    ],
)
@pytest.mark.parametrize("is_constant", [False, True])
def test_values_and_gradients_are_those_of_dense_arrays(line, stype, is_constant):
    def results(stype):
        x, y = nd.array(VALUES).tostype(stype), nd.arange(12).reshape(4, 3)
        variables = [y] if is_constant else [x, y]
        for each in variables:
            each.attach_grad()
        with autograd.record():
            outputs = eval(f"[{line}]", {"nd": nd, "x": x, "y": y})
            loss = sum(((each.tostype("default") + 1) ** 2).sum() for each in outputs) + y.sum()
        loss.backward()
        return [each.asnumpy() for each in (*outputs, *(each.grad for each in variables))]

    assert_close(results(stype), results("default"))


def test_work_follows_the_entries():
    matrix = nd.sparse.csr_matrix(([2, 3], [5, HUGE - 1], [0, 1, 2]), shape=(2, HUGE))
    table = nd.sparse.row_sparse_array(([[1, 2]], [HUGE - 1]), shape=(HUGE, 2))
    table.attach_grad("add")
    for _ in range(2):
        with autograd.record():
            product = nd.dot(copy.deepcopy(matrix)[:2].square(), table * 2)
        product.backward()
    assert product.asnumpy().tolist() == [[0, 0], [18, 36]]
    gluon.utils.clip_global_norm([table.grad], 1)
    assert table.grad.indices.asnumpy().tolist() == [5, HUGE - 1]
    assert table.grad.norm().asscalar() == pytest.approx(1)
    with pytest.raises(mx.MXNetError, match="as a dense one"):
        matrix.exp()


def lookup_model(rows, sparse_grad=True):
    vectors = mx.sym.Embedding(mx.sym.var("data"), input_dim=rows, output_dim=4, sparse_grad=sparse_grad, name="table")
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(vectors, num_hidden=2, name="layer"), name="softmax")


@pytest.mark.parametrize("api", ["gluon", "module"])
def test_a_step_allocates_nothing_of_a_tables_size(api):
    rows, contexts, ids = 500_000, [mx.cpu(0), mx.cpu(1)], nd.array([[3, 70], [3, 9]])
    if api == "gluon":
        net = gluon.nn.HybridSequential()
        net.add(gluon.nn.Embedding(rows, 4, sparse_grad=True), gluon.nn.Dense(2))
        net.initialize("zeros", contexts)
        net.hybridize()
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
    else:
        module = mx.mod.Module(lookup_model(rows), context=contexts)
        module.bind([("data", (2, 2))], [("softmax_label", (2,))])
        module.init_params(mx.init.Zero())
        module.init_optimizer(optimizer_params={"momentum": 0.9})

    def step():
        if api == "module":
            module.forward_backward(mx.io.DataBatch([ids], [nd.ones(2)]))
            return module.update()
        with autograd.record():
            losses = [net(ids.as_in_context(ctx)) for ctx in contexts]
        autograd.backward(losses)
        return trainer.step(1)

    step()
    tracemalloc.start()
    try:
        step()
        assert tracemalloc.get_traced_memory()[1] < rows
    finally:
        tracemalloc.stop()


def test_a_model_job_makes_a_modules_lazy_updates_and_goes_on_from_a_checkpoint(tmp_path):
    rng, net = np.random.default_rng(0), lookup_model(40)
    data = rng.integers(0, 30, (12, 2)).astype("f"), rng.integers(0, 2, 12).astype("f")
    start = {"table_weight": rng.normal(size=(40, 4)), "layer_weight": rng.normal(size=(2, 8)), "layer_bias": [0, 0]}
    start = {name: nd.array(values) for name, values in start.items()}
    update = {"optimizer": "adam", "optimizer_params": {"learning_rate": 0.1, "wd": 0.1}}
    module = mx.mod.Module(net)
    module.fit(mx.io.NDArrayIter(*data, 4), arg_params=start, num_epoch=2, **update)
    expected = {name: array.asnumpy() for name, array in module.get_params()[0].items()}
    assert np.array_equal(expected["table_weight"][30:], start["table_weight"][30:].asnumpy())
    settings = {"params": start, "epochs": 2, "shards": 3, "validation": data, "metrics": ["ce"], **update}
    assert_close(fit(net, data, 4, **settings).params, expected)
    fit(net, data, 4, keep=tmp_path / "paused", pause_after_first=True, **settings)
    assert_close(fit(net, data, 4, start=tmp_path / "paused", **settings).params, expected)


def test_a_model_job_refuses_what_it_would_not_update_lazily():
    data = np.zeros((4, 2), "f"), np.zeros(4, "f")
    product = mx.sym.dot(mx.sym.var("data", stype="csr"), mx.sym.var("weight", shape=(2, 2)))
    with pytest.raises(ValueError, match="sparse gradient that dot"):
        fit(mx.sym.SoftmaxOutput(product, name="softmax"), data, 4)
    with pytest.raises(ValueError, match="half precision"):
        fit(lookup_model(3), data, 4, dtype="float16")
    with pytest.raises(mx.MXNetError, match="LARS"):
        fit(lookup_model(3), data, 4, optimizer="lars")


def test_csr_batches_from_scipy():
    batches = mx.io.NDArrayIter(scipy.sparse.csr_array(VALUES), np.arange(4), 3, True, "discard")
    (batch,) = batches
    assert batch.data[0].stype == "csr"
    assert np.array_equal(batch.data[0].asscipy().toarray(), VALUES[batch.label[0].asnumpy().astype(int)])
    with pytest.raises(NotImplementedError, match="discard"):
        mx.io.NDArrayIter(scipy.sparse.eye(3))


def test_a_restartable_loop_saves_only_the_entries():
    table = nd.sparse.row_sparse_array(([[1, 2]], [7]), shape=(HUGE, 2))
    part = part_for(table, is_given=True)
    saved = part.read()
    table[:] = 0
    part.write("", saved[""])
    assert (table.indices.asscalar(), table.data.asnumpy().tolist()) == (7, [[1, 2]])


def test_a_store_sums_and_pulls_rows():
    store, rows = mx.kv.create("device"), nd.array(VALUES).tostype("row_sparse")
    store.init("table", rows.zeros_like())
    store.push("table", [rows, rows.copyto(mx.cpu(1))])
    store.row_sparse_pull("table", out=rows, row_ids=nd.array([2, 1, 2]))
    assert (rows.indices.asnumpy().tolist(), rows.data.asnumpy().tolist()) == ([2], [[6, 0, -2]])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nd.dot(nd.sparse.csr_matrix(([1], [9], [0, 1]), shape=(1, 2)), nd.ones((2, 1)))", "below 2"),
        ("nd.sparse.csr_matrix(([1], [0], [0, 5]), shape=(1, 2)).asnumpy()", "indptr"),
        ("nd.sparse.row_sparse_array(([[1], [2]], [1, 0])).check_format()", "rising order"),
        ("nd.zeros((2, 2), stype='row_sparse').retain(nd.array([2]))", "Rows from 2"),
        ("nd.zeros((2, 2), stype='row_sparse')[0]", "retain"),
        ("nd.zeros((2, 2), stype='csr').reshape(4)", "no views"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(mx.MXNetError, match=message):
        eval(line)


def test_libsvm_labels_may_be_rows(tmp_path):
    (tmp_path / "data").write_text("1:0.5 qid:3 2 # a comment\n\n0 0:4\n")
    (tmp_path / "labels").write_text("0 1:7\n0\n")
    paths = {"data_libsvm": str(tmp_path / "data"), "label_libsvm": str(tmp_path / "labels")}
    (batch,) = mx.io.LibSVMIter(**paths, data_shape=(3,), label_shape=(2,), batch_size=2)
    assert batch.data[0].asnumpy().tolist() == [[0, 0, 1], [4, 0, 0]]
    assert batch.label[0].asnumpy().tolist() == [[0, 7], [0, 0]]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")]
)
def test_libsvm_files_are_read_as_they_were_saved(tmp_path, encoding, newline):
    (tmp_path / "part-0").write_text("+1\t0:0.5 # é\n\n2 1:3 \n", encoding, newline=newline)
    (tmp_path / ".part-0.crc").write_bytes(b"crc\0")
    (tmp_path / "_SUCCESS").touch()
    (batch,) = mx.io.LibSVMIter(data_libsvm=str(tmp_path), data_shape=(3,), batch_size=2)
    assert batch.data[0].asnumpy().tolist() == [[0.5, 0, 0], [0, 3, 0]]
    assert batch.label[0].asnumpy().tolist() == [1, 2]


@pytest.mark.parametrize("entry", ["3:1", "-1:1", "0:x", "0:1:2"])
def test_a_bad_libsvm_line_is_named(tmp_path, entry):
    (tmp_path / "rows").write_text(f"1 0:1\n0 {entry}\n")
    with pytest.raises(mx.MXNetError, match="rows, line 2"):
        mx.io.LibSVMIter(data_libsvm=str(tmp_path / "rows"), data_shape=(3,), batch_size=1)


def test_a_damaged_sparse_file_is_refused(tmp_path):
    nd.save(tmp_path / "rows", nd.array(VALUES).tostype("csr"))
    whole = (tmp_path / "rows").read_bytes()
    for damaged in (whole[:-20], whole[:-16] + b"\x09" + whole[-15:]):
        with pytest.raises(mx.MXNetError, match="damaged"):
            nd.load_frombuffer(damaged)
