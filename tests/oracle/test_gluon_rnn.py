import numpy as np
import pytest

import oarlock_mx as mx
from tests.support.compare import assert_close


def through_cell(mx, expression, features, how, hybrid):
    """Unrolled over 3 steps of 2 examples inside a block, which finds the shapes and the batch size."""
    rng = np.random.RandomState(0)

    def stack(*cells):
        whole = mx.gluon.rnn.HybridSequentialRNNCell()
        for cell in cells:
            whole.add(cell)
        return whole

    class Net(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            with self.name_scope():
                self.cell = eval(expression, {**vars(mx.gluon.contrib.rnn), **vars(mx.gluon.rnn), "stack": stack})

        def hybrid_forward(self, F, x, lengths):
            layout, merge, padded = how
            if layout == "TNC":
                x = x.swapaxes(0, 1)
            outputs, states = self.cell.unroll(3, x, None, layout, merge, lengths if padded else None)
            return outputs, states, lengths * 1

    with mx.name.NameManager():
        net = Net()
    described = repr(net.cell).replace("  ", ""), net.cell.state_info(2), list(net._collect_params_with_prefix())
    net.initialize()
    net.hybridize(hybrid)
    x, lengths = mx.nd.array(rng.randn(2, 3, *features)), mx.nd.array([3, 2])
    net(x, lengths)
    parameters = net.collect_params()
    for parameter in parameters.values():
        parameter.set_data(mx.nd.array(rng.randn(*parameter.shape) / 2))
    x.attach_grad()
    with mx.autograd.record(train_mode=False):
        outputs, states, _ = net(x, lengths)
        results = [*(outputs if isinstance(outputs, list) else [outputs]), *states]
        loss = sum((result * mx.nd.array(rng.randn(*result.shape))).sum() for result in results)
    loss.backward(train_mode=False)
    grads = {name: parameter.grad().asnumpy() for name, parameter in parameters.items()}
    return described, list(grads), [result.asnumpy() for result in results], x.grad.asnumpy(), grads


CELLS = {
    "RNNCell(3, 'relu')": (4,),
    "RNNCell(3, 'softrelu', input_size=4)": (4,),
    "LSTMCell(3, activation='softsign', recurrent_activation='tanh')": (4,),
    "GRUCell(3)": (4,),
    "LSTMPCell(3, 2)": (4,),
    "stack(LSTMCell(3), DropoutCell(0.5), ResidualCell(GRUCell(3)))": (4,),
    "BidirectionalCell(LSTMCell(3), stack(GRUCell(2), RNNCell(2)))": (4,),
    "ResidualCell(BidirectionalCell(GRUCell(2), GRUCell(2)))": (4,),
    "ZoneoutCell(LSTMCell(3), 0.3, 0.3)": (4,),
    "VariationalDropoutCell(LSTMCell(3), 0.3, 0.3, 0.3)": (4,),
    "VariationalDropoutCell(GRUCell(3), 0.3, 0, 0.3)": (4,),
    "Conv1DRNNCell((2, 6), 3, 3, 3, i2h_dilate=2, activation='relu')": (2, 6),
    "Conv2DLSTMCell((2, 4, 4), 2, (3, 2), 3, i2h_pad=1, h2h_dilate=2)": (2, 4, 4),
    "Conv3DGRUCell((1, 3, 3, 3), 2, 2, 1)": (1, 3, 3, 3),
}


@pytest.mark.parametrize(
    "how", [("NTC", None, False), ("TNC", True, False), ("NTC", False, True), ("TNC", None, True)], ids=str
)
@pytest.mark.parametrize("expression", CELLS)
def test_cells(mxnet, expression, how):
    expected = mxnet(through_cell, expression, CELLS[expression], how, False)
    for hybrid in (False, True):
        assert_close(through_cell(mx, expression, CELLS[expression], how, hybrid), expected, 1e-4)


def through_layer(mx, expression, hybrid):
    rng = np.random.RandomState(0)
    with mx.name.NameManager():
        layer = eval(expression, vars(mx.gluon.rnn))
    described = repr(layer), layer.state_info(3), list(layer._collect_params_with_prefix("encoder"))
    layer.initialize()
    layer.hybridize(hybrid)
    x = mx.nd.array(rng.randn(3, 3, 4))
    layer(x)
    parameters = layer.collect_params()
    for parameter in parameters.values():
        parameter.set_data(mx.nd.array(rng.randn(*parameter.shape) / 2))
    first = [mx.nd.array(rng.randn(*state.shape)) for state in layer.begin_state(3)]
    outputs, last = layer(x, first)
    found = [described, list(parameters), [array.asnumpy() for array in (layer(x), outputs, *last)]]
    # On a CPU, MXNet does not train a projection.
    if "projection" not in expression:
        for array in (x, *first):
            array.attach_grad()
        with mx.autograd.record():
            outputs, last = layer(x, first)
            loss = sum((result * mx.nd.array(rng.randn(*result.shape))).sum() for result in (outputs, *last))
        loss.backward()
        found += [
            [array.grad.asnumpy() for array in (x, *first)],
            [each.grad().asnumpy() for each in parameters.values()],
        ]
    return found


@pytest.mark.parametrize(
    "expression",
    [
        "RNN(2)",
        "RNN(2, 2, 'tanh', 'NTC', input_size=4)",
        "LSTM(2, 2, bidirectional=True)",
        "GRU(2, 2, 'NTC', bidirectional=True)",
        "LSTM(5, projection_size=2)",
        "LSTM(5, 2, projection_size=2, bidirectional=True)",
    ],
)
def test_layers(mxnet, expression):
    expected = mxnet(through_layer, expression, False)
    for hybrid in (False, True):
        assert_close(through_layer(mx, expression, hybrid), expected, 1e-4)


def through_files(mx, path, writes):
    x = mx.nd.array(np.random.RandomState(0).randn(3, 2, 4))
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.rnn.LSTM(3, 2, bidirectional=True), mx.gluon.rnn.GRU(2, layout="NTC"))
    if writes:
        net.initialize(mx.init.Normal(0.5))
        net.hybridize()
        net(x)
        net.save_parameters(f"{path}.params")
        net.export(path)
    net.load_parameters(f"{path}.params")
    imported = mx.gluon.SymbolBlock.imports(f"{path}-symbol.json", "data", f"{path}-0000.params")
    shapes = mx.sym.load(f"{path}-symbol.json").infer_shape(data=x.shape)
    return net(x).asnumpy(), imported(x).asnumpy(), shapes


def test_files_go_both_ways(mxnet, tmp_path):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    assert_close(through_files(mx, ours, True), mxnet(through_files, ours, False), 1e-5)
    expected = mxnet(through_files, theirs, True)
    assert_close(through_files(mx, theirs, False), expected, 1e-5)


def through_loop(mx, layout, padded, hybrid):
    rng = np.random.RandomState(0)

    class Net(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.cell = mx.gluon.rnn.LSTMCell(2, input_size=4)

        def hybrid_forward(self, F, x, states, lengths):
            unroll = mx.gluon.contrib.rnn.rnn_cell.dynamic_unroll
            return unroll(self.cell, x, states, layout=layout, valid_length=lengths if padded else None)

    net = Net()
    net.initialize()
    net.hybridize(hybrid)
    parameters = net.collect_params().values()
    for parameter in parameters:
        parameter.set_data(mx.nd.array(rng.randn(*parameter.shape)))
    with mx.autograd.record():
        outputs, states = net(mx.nd.array(rng.randn(3, 3, 4)), net.cell.begin_state(3), mx.nd.array([1, 3, 2]))
        loss = outputs.sum() + states[1].sum()
    loss.backward()
    return [array.asnumpy() for array in (outputs, *states, *(each.grad() for each in parameters))]


@pytest.mark.parametrize(("layout", "padded"), [("TNC", False), ("TNC", True), ("NTC", True)])
def test_dynamic_unroll(mxnet, layout, padded):
    expected = mxnet(through_loop, layout, padded, False)
    for hybrid in (False, True):
        assert_close(through_loop(mx, layout, padded, hybrid), expected, 1e-4)


def through_symbolic_cell(mx, kind):
    rng = np.random.RandomState(0)
    cell = getattr(mx.rnn, kind)((2, 2, 5, 5), 3, h2h_dilate=(2, 1), i2h_stride=(2, 2))
    outputs, states = cell.unroll(2, mx.sym.var("x"), merge_outputs=True)
    executor = mx.sym.Group([outputs, *states]).simple_bind(mx.cpu(), x=(2, 2, 2, 5, 5))
    for _, array in sorted(executor.arg_dict.items()):
        array[:] = rng.randn(*array.shape) / 3
    results = executor.forward(True)
    executor.backward([mx.nd.ones_like(result) for result in results])
    named = [name for name in outputs.get_internals().list_outputs() if name.startswith("Conv")]
    grads = {name: array.asnumpy() for name, array in executor.grad_dict.items()}
    return cell.state_info, named, [result.asnumpy() for result in results], grads


@pytest.mark.parametrize("kind", ["ConvRNNCell", "ConvLSTMCell", "ConvGRUCell"])
def test_symbolic_convolutional_cells(agree, kind):
    agree(through_symbolic_cell, kind, tolerance=1e-4)
