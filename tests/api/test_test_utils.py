import functools
import gzip
import http.server
import os
import struct
import threading
from pathlib import Path

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx import test_utils as checks

X = mx.sym.Variable("x")
VALUES = np.array([[1.0, -2.0], [0.5, 3.0]])


def test_tolerances_follow_the_less_precise_array():
    assert checks.almost_equal(mx.nd.array([1], dtype="float16"), np.array([1.05]))
    assert not checks.almost_equal(np.array([1.0]), np.array([1.001]))
    assert not checks.almost_equal(np.array([1000000]), np.array([1000001]))


def test_a_mismatch_is_located():
    with pytest.raises(AssertionError, match=r"differ in 1 of 4 values.*\n  at \(1, 0\): 0.5 and 1.5"):
        checks.assert_almost_equal(mx.nd.array(VALUES), VALUES + [[0, 0], [1, 0]])


def test_same_array_means_the_same_memory():
    array = mx.nd.ones((2, 2))
    assert checks.same_array(array, array.reshape(2, 2))
    assert not checks.same_array(array, array.copy())


@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_the_numeric_check_tells_a_true_gradient_from_a_false_one(grad_req):
    checks.check_numeric_gradient(mx.sym.softmax(X), [VALUES], grad_nodes={"x": grad_req}, dtype=np.float64)
    with pytest.raises(AssertionError, match="numeric gradient of x"):
        checks.check_numeric_gradient(mx.sym.contrib.gradientmultiplier(X, 2), [VALUES], grad_nodes={"x": grad_req})


def test_numeric_grad_is_that_of_the_outputs_sum():
    executor = (X * X).simple_bind(mx.cpu(), x=(2, 2))
    np.testing.assert_allclose(checks.numeric_grad(executor, {"x": VALUES}, eps=0.25)["x"], 2 * VALUES)


def test_symbolic_checks_pass_and_fail():
    checks.check_symbolic_forward(X * X, {"x": VALUES}, [checks.simple_forward(mx.sym.square(X), x=VALUES)])
    checks.check_symbolic_backward(X * X, [VALUES], [np.ones((2, 2))], [2 * VALUES], grad_req="add")
    with pytest.raises(AssertionError, match="forward's"):
        checks.check_symbolic_forward(X * X, [VALUES], [VALUES])
    with pytest.raises(AssertionError, match="gradient of x"):
        checks.check_symbolic_backward(X * X, [VALUES], [np.ones((2, 2))], [VALUES])


def test_consistency_across_dtypes_and_symbols(ctx):
    settings = [{"ctx": ctx, "x": (3, 2), "type_dict": {"x": dtype}} for dtype in ("float32", "float64")]
    assert checks.check_consistency(mx.sym.tanh(X), settings)["x"].dtype == np.float64
    with pytest.raises(AssertionError, match="the reference"):
        checks.check_consistency([mx.sym.tanh(X), mx.sym.exp(X)], settings)


def test_optimizers_are_compared():
    sgd = functools.partial(mx.optimizer.SGD, momentum=0.9)
    checks.compare_optimizer(sgd(learning_rate=0.5), sgd(learning_rate=0.5), (3, 4), "float32")
    with pytest.raises(AssertionError):
        checks.compare_optimizer(sgd(learning_rate=0.5), sgd(learning_rate=0.1), (3, 4), "float32")


def test_environment_is_restored_after_an_error(monkeypatch):
    monkeypatch.setenv("KEPT", "1")
    with pytest.raises(KeyError), checks.environment({"KEPT": None, "PASSING": "2"}):
        os.environ["KEPT"]
    assert (os.environ["KEPT"], os.environ.get("PASSING")) == ("1", None)


def test_random_sparse_arrays_have_the_entries_asked_for():
    assert checks.rand_ndarray((4, 5), "csr", density=0.5).data.shape == (10,)
    assert checks.create_sparse_array((4, 5), "row_sparse", rsp_indices=[3, 1]).indices.asnumpy().tolist() == [1, 3]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The address of a loopback server with a three-image MNIST. The current folder is an empty one."""
    files = {}
    for part in ("train", "t10k"):
        images, labels = struct.pack(">4i", 2051, 3, 28, 28) + b"\xff" * 3 * 784, struct.pack(">2i3b", 2049, 3, 7, 8, 9)
        files |= {f"{part}-images-idx3-ubyte.gz": images, f"{part}-labels-idx1-ubyte.gz": labels}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            body = gzip.compress(files.get(name, b""))
            self.send_response(200 if name in (*files, "cut") else 404)
            self.send_header("Content-Length", str(len(body) + (name == "cut")))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("MXNET_GLUON_REPO", address)
        monkeypatch.setenv("no_proxy", "*")
        yield address
        server.shutdown()


def test_a_file_that_is_there_is_not_fetched(site):
    Path("absent").write_text("mine")
    assert Path(checks.download(f"{site}/absent")).read_text() == "mine"


@pytest.mark.parametrize(("name", "cause"), [("absent", "404"), ("cut", "did not come")])
def test_a_failed_download_leaves_nothing(site, name, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        checks.download(f"{site}/{name}", retries=1)
    assert os.listdir() == []


def test_mnist_as_arrays_and_as_iterators(site):
    mnist = checks.get_mnist()
    assert (mnist["train_data"].shape, mnist["train_data"].min()) == ((3, 1, 28, 28), 1)
    assert mnist["test_label"].tolist() == [7, 8, 9]
    batch = next(checks.get_mnist_iterator(3, (784,))[1])
    assert (batch.data[0].shape, sorted(batch.label[0].asnumpy())) == ((3, 784), [7, 8, 9])


def test_moments_are_checked():
    def draw(count):
        return np.random.default_rng(0).normal(1, 2, count)

    assert [mx.test_utils.mean_check(draw, mu, 2, 1000) for mu in (1, 1.5)] == [True, False]
    assert [mx.test_utils.var_check(draw, sigma, 1000) for sigma in (2, 2.5)] == [True, False]


def test_a_block_that_hybridizing_changes_is_caught():
    def check(function):
        mx.test_utils.check_gluon_hybridize_consistency(lambda: mx.gluon.nn.HybridLambda(function), [mx.nd.ones(2)])

    check(lambda F, x: x * 2)
    with pytest.raises(AssertionError):
        check(lambda F, x: x * (2 if F is mx.nd else 3))


def test_random_matrices_have_real_eigenvalues():
    np.random.seed(0)
    assert np.isreal(np.linalg.eigvals(mx.test_utils.new_matrix_with_real_eigvals_nd((3, 4, 4)))).all()
