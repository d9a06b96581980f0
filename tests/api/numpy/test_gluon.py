"""Gluon under `set_np` gives `mx.np`'s arrays, with the numbers that it gives in the classic mode."""

import contextlib
import threading

import numpy as onp
import pytest

import oarlock_mx as mx
from oarlock_mx import gluon, np, npx
from oarlock_mx.gluon import nn, rnn  # noqa: F401 (the cases name it)
from oarlock_mx.gluon.data.vision import transforms

ROWS, IMAGES, STEPS = [(4, 3)], [(2, 4, 4, 4)], [(5, 2, 3)]
BLOCKS = [
    *((f"nn.{text}", ROWS) for text in ("Dense(2, 'tanh')", "Swish()", "PReLU()", "LayerNorm()", "Embedding(2, 3)")),
    *((f"nn.{text}", IMAGES) for text in ("Conv2D(2, 1)", "BatchNorm()", "GroupNorm(2)", "InstanceNorm()")),
    *((f"nn.{text}", IMAGES) for text in ("GlobalAvgPool2D()", "ReflectionPad2D(1)", "Flatten()")),
    ("gluon.contrib.nn.PixelShuffle2D(2)", IMAGES),
    ("rnn.LSTM(2, 2, bidirectional=True)", STEPS),
    ("Unrolled(rnn.LSTMCell(2))", STEPS),
    ("Unrolled(rnn.ResidualCell(rnn.GRUCell(3)))", STEPS),
    ("Unrolled(rnn.BidirectionalCell(rnn.RNNCell(2), rnn.ZoneoutCell(rnn.LSTMCell(2), 0.0, 1.0)))", STEPS),
    *((f"gluon.loss.{name}()", ROWS * 2) for name in ("L2Loss", "LogisticLoss", "SigmoidBCELoss", "KLDivLoss")),
    ("gluon.loss.SDMLLoss()", ROWS * 2),
    ("gluon.loss.SoftmaxCELoss()", [(4, 3), (4,)]),
    ("gluon.loss.CosineEmbeddingLoss()", [*ROWS * 2, (4,)]),
    ("gluon.loss.PoissonNLLLoss(compute_full=True)", ROWS * 2),
]


class Unrolled(gluon.HybridBlock):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def hybrid_forward(self, F, x):
        return self.cell.unroll(5, x, layout="TNC", merge_outputs=True)[0]


@contextlib.contextmanager
def numpy_mode():
    npx.set_np()
    try:
        yield
    finally:
        npx.reset_np()


def trained(text, shapes, array, hybrid):
    mx.random.seed(0)
    rng = onp.random.default_rng(0)
    block, inputs = eval(text), [array(rng.uniform(0, 2, shape).astype("float32")) for shape in shapes]
    block.initialize()
    block.hybridize(hybrid)
    inputs[0].attach_grad()
    with mx.autograd.record():
        output = block(*inputs)
    output.backward()
    parameters = block.collect_params()
    gluon.Trainer(parameters, "adam").step(1)
    return [output, inputs[0].grad, *(each.data() for each in parameters.values())]


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize(("text", "shapes"), BLOCKS)
def test_a_block(text, shapes, hybrid):
    expected = trained(text, shapes, mx.nd.array, hybrid)
    with numpy_mode():
        found = trained(text, shapes, np.array, hybrid)
    for ours, classic in zip(found, expected, strict=True):
        assert type(ours) is np.ndarray
        onp.testing.assert_allclose(ours.asnumpy(), classic.asnumpy(), 1e-5, 1e-6, strict=True)


def test_the_modes_are_a_threads_own():
    seen = []
    with numpy_mode():
        thread = threading.Thread(target=lambda: seen.append(mx.is_np_array()))
        thread.start()
        thread.join(10)
        assert nn.Dense(2).weight.shape == (2, -1)
        with pytest.raises(ValueError, match="reset_np"):
            mx.set_np_shape(False)
    assert seen == [False] and not mx.is_np_array() and not mx.is_np_shape()


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_workers": 1, "thread_pool": True}])
@mx.use_np
def test_a_loader_keeps_the_mode(options):
    steps = transforms.Compose([transforms.CenterCrop(2), transforms.ToTensor()])
    images = gluon.data.ArrayDataset(np.ones((4, 3, 3, 3), "uint8"), np.array([0, 1, 2, 3])).transform_first(steps)
    for dataset in (images, images.transform(lambda image, label: (image, mx.is_np_array() * label))):
        data, labels = next(iter(gluon.data.DataLoader(dataset, 4, **options)))
        assert type(data) is type(labels) is np.ndarray
        assert data.shape == (4, 3, 2, 2) and labels.tolist() == [0, 1, 2, 3]


@mx.use_np
def test_users_classes_get_the_arrays_that_mxnet_gives_them():
    seen = {}

    class Filling(mx.init.Initializer):
        def _init_weight(self, name, array):
            seen["initializer"] = type(array)

    class Stepping(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            seen["optimizer"] = type(weight)
            weight -= grad

    class Doubling(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            seen["operator"] = type(in_data[0])
            self.assign(out_data[0], req[0], in_data[0] * 2)

    @mx.operator.register("doubling_np_arrays")
    class DoublingProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Doubling()

    scale = gluon.Parameter("scale", shape=())
    scale.initialize(Filling())
    with mx.autograd.record():
        loss = (scale.data() * mx.nd.Custom(np.ones(3), op_type="doubling_np_arrays")).sum()
    loss.backward()
    assert gluon.utils.clip_global_norm([scale.grad()], 2) == 6
    gluon.Trainer([scale], Stepping()).step(1)
    assert scale.data().item() == pytest.approx(-2)
    assert seen == {"initializer": np.ndarray, "optimizer": mx.nd.NDArray, "operator": np.ndarray}


@mx.use_np
def test_an_estimator_and_its_metrics():
    net = nn.Dense(2)
    net.initialize()
    loader = gluon.data.DataLoader(gluon.data.ArrayDataset(np.array([[1], [-1]]), np.array([0, 1])), 2)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1})
    estimator = gluon.contrib.estimator.Estimator(net, gluon.loss.SoftmaxCELoss(), trainer=trainer, context=mx.cpu())
    estimator.fit(loader, loader, epochs=2)
    assert estimator.val_metrics[0].get()[1] == 1
    loss = mx.metric.Loss()
    loss.update(None, np.array(3))
    assert loss.get()[1] == 3


@mx.use_np
def test_an_exported_block_is_imported(tmp_path):
    net = nn.HybridSequential()
    net.add(nn.Dense(4), nn.HybridLambda(lambda F, x: F.np.where(x > 0, x, x[:, :1] ** 2)[0].sum()))
    net.initialize()
    net.hybridize()
    expected = net(data := np.ones((2, 3)))
    net.export(tmp_path / "net")
    found = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params")(data)
    assert type(found) is np.ndarray and found.shape == () and found == expected


@mx.use_np
def test_the_states_of_a_scalar_parameter_are_restored(tmp_path):
    scale = gluon.Parameter("scale", shape=(), init="ones")
    scale.initialize()
    trainer = gluon.Trainer([scale], "sgd", {"learning_rate": 1, "momentum": 0.5})
    for _ in range(2):
        with mx.autograd.record():
            loss = scale.data() + 9
        loss.backward()
        trainer.step(1)
        trainer.save_states(tmp_path / "states")
        trainer.load_states(tmp_path / "states")
    assert scale.data().item() == -1.5


@pytest.mark.parametrize("hybrid", [False, True])
@mx.use_np
def test_a_loops_body_gets_the_same_kind(hybrid):
    def running_sums(F, x):
        return F.contrib.foreach(lambda row, total: (total + row.sum(),) * 2, x, F.np.zeros(()))[0]

    block = nn.HybridLambda(running_sums)
    block.hybridize(hybrid)
    assert repr(block(np.ones((2, 3)))) == "array([3., 6.])"


@pytest.mark.parametrize("hybrid", [False, True])
@mx.use_np
def test_a_table_with_sparse_gradients(hybrid):
    table = nn.Embedding(4, 1, weight_initializer="ones", sparse_grad=True)
    table.initialize()
    table.hybridize(hybrid)
    with mx.autograd.record():
        rows = table(np.array([2]))
    rows.backward()
    gluon.Trainer(table.collect_params(), "sgd", {"learning_rate": 1}).step(1)
    assert type(rows) is np.ndarray and table.weight.data().asnumpy().ravel().tolist() == [1, 1, 0, 1]
