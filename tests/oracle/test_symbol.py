"""Building, inspecting and binding symbols gives what MXNet gives."""

import numpy as np
import pytest


def test_automatic_names(agree):
    def names(mx):
        sym = mx.sym
        with mx.name.NameManager():
            a, b = sym.var("a"), sym.var("b")
            made = [a + b, a - b, a * b, a / b, a**b, a % b, a + 1, 1 - a, 2 / a, a**2, -a, a == b, a > 1, abs(a)]
            made += [sym.BlockGrad(a), sym.stop_gradient(a), sym.flatten(a), sym.Flatten(a), sym.identity(a)]
            made += [sym.ElementWiseSum(a, b), sym.maximum(a, b), sym.zeros(2), sym.arange(3), a.reshape((2,))]
            made += [sym.Softmax(a), sym.softmax(a), sym.make_loss(a), sym.split(a, 2), a.astype("float16")]
            with mx.name.Prefix("stage_"):
                made += [sym.relu(a), sym.FullyConnected(a, num_hidden=2, name="fc")]
            made.append(sym.relu(a))
        return [
            (symbol.name, symbol.list_outputs(), symbol.list_arguments(), symbol.attr("op_name")) for symbol in made
        ]

    agree(names)


def test_arguments_states_internals_and_children(agree):
    def listings(mx):
        sym = mx.sym
        with mx.name.NameManager():
            shared, data = sym.var("shared"), sym.var("data")
            left = sym.BatchNorm(sym.Convolution(data, kernel=(1, 1), num_filter=2, no_bias=True))
            right = sym.FullyConnected(weight=shared, data=sym.Dropout(sym.LRN(data, nsize=3)), num_hidden=3)
            parts = sym.split(sym.LeakyReLU(left, act_type="prelu"), num_outputs=2)
            joined = sym.concat(right, sym.flatten(parts[1]), sym.L2Normalization(right))
            net = sym.Group([sym.SoftmaxOutput(joined), parts, sym.LayerNorm(sym.dot(right, shared))])
        inner = net.get_internals()["batchnorm0_output"]
        return [
            (each.list_arguments(), each.list_auxiliary_states(), each.list_inputs(), each.list_outputs(), each.name)
            for each in (net, net.get_internals(), joined.get_children(), inner, net[1], net[1:3], *parts)
        ], (data.get_children(), len(net), repr(net), repr(parts), repr(data))

    agree(listings)


def test_attributes_and_scopes(agree):
    def attributes(mx):
        sym = mx.sym
        with mx.name.NameManager(), mx.AttrScope(ctx_group="one", __stage__="outer"):
            data = sym.var("data", attr={"mood": "calm"}, shape=(2, 3), dtype="float16", lr_mult=2, wd_mult=0.5)
            with mx.AttrScope(__stage__="inner", lr_mult="0.1"):
                net = sym.FullyConnected(data, num_hidden=4, attr={"wd_mult": "0"}, __own__="1")
            net = sym.LeakyReLU(sym.BatchNorm(net, lr_mult=3), act_type="prelu")
            net = sym.slice_axis(sym.Cast(net, dtype=float), 1, 0, None)
        net._set_attr(mirror_stage="True")
        tables = sorted((name, sorted(table.items())) for name, table in net.attr_dict().items())
        return tables, sorted(net.list_attr().items()), [data.attr(key) for key in ("lr_mult", "__lr_mult__", "none")]

    agree(attributes)


def test_calling_a_symbol_replaces_its_variables(agree):
    def composed(mx):
        with mx.name.NameManager():
            head = mx.sym.FullyConnected(mx.sym.relu(mx.sym.var("hidden")), num_hidden=2, name="head")
            net = head(hidden=mx.sym.FullyConnected(num_hidden=3, name="body"), name="top")
        return net.list_arguments(), net.list_outputs(), head.list_arguments(), net.infer_shape(body_data=(5, 4))

    agree(composed)


@pytest.mark.filterwarnings("ignore:The shapes given")
@pytest.mark.parametrize(
    "given",
    [{"data": (2, 3)}, {"data": (0, 3)}, {"data": (2, 3), "bn_moving_mean": (4,)}, {"out_label": (2,)}],
    ids=str,
)
def test_shapes_of_a_network(agree, given):
    def shapes(mx, given):
        net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, no_bias=True, name="fc")
        net = mx.sym.SoftmaxOutput(mx.sym.BatchNorm(net, name="bn"), name="out")
        return net.infer_shape(**given), net.infer_shape_partial(**given)

    agree(shapes, given)


def test_shapes_that_flow_backwards_or_are_declared(agree):
    def shapes(mx):
        sym = mx.sym
        a, b = sym.var("a"), sym.var("b")
        return [
            (a + b).infer_shape(a=(0, 3), b=(2, 0)),
            (sym.relu(a) + b).infer_shape(b=(2, 3)),
            sym.FullyConnected(sym.var("data", shape=(2, 3, 4)), num_hidden=5).infer_shape(),
            sym.LinearRegressionOutput(a).infer_shape(a=(3, 1)),
            sym.SoftmaxOutput(a, multi_output=True).infer_shape(a=(2, 3, 4, 5)),
            sym.LeakyReLU(a, act_type="prelu").infer_shape(a=(2, 3, 4)),
            sym.pick(a).infer_shape(a=(3, 2)),
            sym.Embedding(a, input_dim=5, output_dim=2).infer_shape(a=(3, 4)),
        ]

    agree(shapes)


@pytest.mark.parametrize("state", ["zeros", "variable"])
def test_a_recurrent_state_takes_its_batch_size_from_the_data(agree, state):
    def unrolled(mx, state):
        sym = mx.sym
        hidden = sym.zeros((0, 3)) if state == "zeros" else sym.var("state", shape=(0, 3))
        weight = sym.var("recurrent")
        for step in sym.split(sym.var("data"), num_outputs=2, squeeze_axis=True):
            hidden = sym.tanh(step + sym.FullyConnected(hidden, weight, num_hidden=3, no_bias=True))
        executor = hidden.simple_bind(mx.cpu(), data=(4, 2, 3))
        outputs = executor.forward(data=np.arange(24).reshape(4, 2, 3) / 24, recurrent=np.eye(3))
        return hidden.infer_shape(data=(4, 2, 3)), outputs[0].asnumpy()

    agree(unrolled, state)


@pytest.mark.filterwarnings("ignore:The dtypes given")
def test_dtypes(agree):
    def dtypes(mx):
        sym = mx.sym
        a, b = sym.var("a"), sym.var("b")
        net = sym.BatchNorm(sym.FullyConnected(a, num_hidden=4, name="fc"))
        inferred = [
            *(net.infer_type(a=dtype) for dtype in ("float16", np.float32, "float64")),
            net.infer_type(fc_weight="float64"),
            net.infer_type(),
            net.infer_type_partial(),
            (sym.Cast(a, "float16") + b).infer_type(a="float32"),
            sym.relu(sym.var("declared", dtype="float64")).infer_type(),
            sym.Embedding(a, input_dim=3, output_dim=2, dtype="float16").infer_type(a="int32"),
        ]
        return [[group and [kind and kind.__name__ for kind in group] for group in each] for each in inferred]

    agree(dtypes)


GRAD_REQS = ["write", "add", "null", ["null", "add", "write"], {"fc_weight": "add", "data": "write"}]


@pytest.mark.parametrize("grad_req", GRAD_REQS, ids=str)
@pytest.mark.parametrize("how", ["simple_bind", "bind to lists", "bind to dicts"])
def test_binding(agree, how, grad_req):
    def train_twice(mx, how, grad_req):
        net = mx.sym.tanh(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc"), name="out")
        shapes = dict(zip(net.list_arguments(), net.infer_shape(data=(4, 3))[0]))
        if how == "simple_bind":
            executor = net.simple_bind(mx.cpu(), grad_req, data=(4, 3))
        else:
            args, grads = ({name: mx.nd.ones(shape) for name, shape in shapes.items()} for _ in range(2))
            if how == "bind to lists":
                args, grads = list(args.values()), list(grads.values())
            executor = net.bind(mx.cpu(), args, grads, grad_req)
        rng = np.random.RandomState(0)
        executor.copy_params_from({name: mx.nd.array(rng.randn(*shape)) for name, shape in shapes.items()})
        for _ in range(2):
            executor.forward(is_train=True, data=rng.randn(4, 3))
            if grad_req != "null":
                executor.backward(mx.nd.array(rng.randn(4, 2)))
        gradients = {name: None if grad is None else grad.asnumpy() for name, grad in executor.grad_dict.items()}
        return gradients, executor.output_dict["out_output"].asnumpy()

    agree(train_twice, how, grad_req)


def test_losses_beside_blocked_and_repeated_outputs(agree):
    def gradients(mx):
        data, unused = mx.sym.var("data"), mx.sym.var("unused")
        hidden = data * data + data
        net = mx.sym.Group([mx.sym.MakeLoss(hidden), mx.sym.BlockGrad(hidden * unused), mx.sym.make_loss(hidden * 2)])
        executor = net.simple_bind(mx.cpu(), data=(2, 3))
        outputs = executor.forward(is_train=True, data=np.arange(6).reshape(2, 3), unused=np.ones((2, 3)))
        executor.backward()
        return [array.asnumpy() for array in (*outputs, *executor.grad_arrays)]

    agree(gradients)


def test_reshaping_an_executor_keeps_its_parameters(agree):
    def reshaped(mx):
        net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
        first = net.simple_bind(mx.cpu(), data=(4, 3))
        others = [first.reshape(data=(2, 3)), first.reshape(allow_up_sizing=True, data=(6, 3))]
        first.arg_dict["fc_weight"][:] = 2
        return [each.forward(data=np.ones(each.arg_dict["data"].shape))[0].asnumpy() for each in others]

    agree(reshaped)
