"""Built-in metrics on a GPU: the host's values, from a number for each row, and with no wait until they are read."""

import copy
import pickle

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx.metric import _rows
from tests.support.training import fit

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROWS, CLASSES = 24, 50


@pytest.fixture(autouse=True)
def fetched(gpu, monkeypatch):
    """The size of each array that is sent to the host for a metric. Even few scores are read in place."""
    sizes, fetch = [], gpu.fetch
    monkeypatch.setattr(_rows, "LEAST_READ_IN_PLACE", 1)
    monkeypatch.setattr(type(gpu), "fetch", lambda _, array: sizes.append(array.size) or fetch(array))
    return sizes


def batch(seed, shape=(ROWS,), axis=1, dtype="float32"):
    """With ties, and a label that is ignored."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, CLASSES, shape).astype("float32")
    scores = rng.integers(1, 9, (*shape, CLASSES)) / 64
    np.put_along_axis(scores, labels.astype(int)[..., None], rng.integers(6, 10, (*shape, 1)) / 64, -1)
    labels.flat[0] = -1
    return labels, np.moveaxis(scores, -1, axis).astype(dtype)


@pytest.mark.parametrize(("shape", "axis", "dtype"), [((ROWS,), 1, "float32"), ((4, 6), 1, "float16")])
@pytest.mark.parametrize("has_nan", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        mx.metric.Accuracy,
        lambda: mx.metric.TopKAccuracy(5),
        mx.metric.CrossEntropy,
        lambda: mx.metric.Perplexity(-1, 1),
    ],
)
def test_the_value_is_the_hosts_to_the_bit(make, has_nan, shape, axis, dtype, fetched):
    on_gpu, on_host = make(), make()
    for seed in range(3):
        labels, scores = batch(seed, shape, axis, dtype)
        scores[1, :2] = np.nan if has_nan else scores[1, :2]
        on_host.update([labels], [scores])
        arrays = mx.nd.array(labels), mx.nd.array(scores, dtype=dtype)
        on_gpu.update(*arrays)
        for array in arrays:
            array[:] = 0
    np.testing.assert_equal(on_gpu.get(), on_host.get())
    assert set(fetched) == {ROWS}


@pytest.mark.parametrize(
    "read", [lambda metric: metric, copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric))]
)
@pytest.mark.parametrize("name", ["rmse", "mae", "loss"])
def test_the_latest_batch_is_counted_before_any_read_or_reset(name, read):
    on_gpu, on_host = mx.metric.create(name), mx.metric.create(name)
    for metric, context in ((on_gpu, mx.gpu()), (on_host, mx.cpu())):
        for seed in range(3):
            metric.reset_local()
            metric.update(*([mx.nd.array(batch(seed + more)[1], context)] for more in (0, 5)))
    assert read(on_gpu).sum_metric == on_host.sum_metric
    assert read(on_gpu).get_global() == on_host.get_global()


def test_a_stray_label_is_refused_by_the_next_read():
    metric = mx.metric.CrossEntropy()
    metric.update([mx.nd.full((ROWS,), CLASSES)], [mx.nd.array(batch(0)[1])])
    with pytest.raises(ValueError, match="label 50 for an output of 50 classes"):
        metric.get()


def classifier():
    rng = np.random.default_rng(0)
    net = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=CLASSES, name="layer")
    data = rng.normal(size=(5 * ROWS - 7, 16)).astype("f"), rng.integers(0, CLASSES, 5 * ROWS - 7).astype("f")
    return mx.sym.SoftmaxOutput(net, name="softmax"), data


def hits(label, pred):
    assert pred.shape[1] == CLASSES
    return (pred.argmax(1) == label).sum(), label.size


def test_a_job_sends_whole_scores_only_for_a_users_metric(fetched):
    alone = fit(*classifier(), ROWS, metrics=["acc", "ce"]).train
    assert max(fetched) == ROWS
    beside = fit(*classifier(), ROWS, metrics=["acc", "ce", hits]).train
    assert beside == alone | {"hits": alone["accuracy"]}


def test_a_module_scores_as_the_cpus_does_without_its_filler_rows(fetched):
    def scores(context):
        (net, data), metric, seen = classifier(), mx.metric.create(["acc", "ce"]), []
        module = mx.mod.Module(net, context=context)
        module._log_scores = lambda epoch, role, values: seen.extend(value for _, value in values)
        mx.random.seed(0)
        # A callback that resets the metric must not change what the epoch's last batch left.
        options = {"eval_metric": metric, "batch_end_callback": lambda given: given.nbatch == 4 and metric.reset()}
        module.fit(mx.io.NDArrayIter(*data, ROWS), num_epoch=2, **options)
        return [*seen, *dict(module.score(mx.io.NDArrayIter(*data, ROWS), ["acc", hits])).values()]

    on_gpu = scores(mx.gpu())
    assert max(fetched) == ROWS
    assert np.isfinite(on_gpu).all()
    np.testing.assert_allclose(on_gpu, scores(mx.cpu()), 1e-3)
