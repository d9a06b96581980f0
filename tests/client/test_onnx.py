"""ONNX out and in, as users do it."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from onnx import parser

import oarlock
import oarlock_mx as mx
from oarlock._cli import main
from oarlock_engine.formats.onnx import comparing, writing

S, nn, RNG = mx.sym, mx.gluon.nn, np.random.default_rng(0)
DATA, LABEL = S.Variable("data"), S.Variable("label")


def model_of(symbol, **shapes):
    found = symbol.infer_shape_partial(**shapes)
    named = zip(symbol.list_arguments() + symbol.list_auxiliary_states(), found[0] + found[2])
    return oarlock.Model(
        symbol, {n: RNG.uniform(0.1, 0.5, s).astype("f") for n, s in named if n not in shapes and "label" not in n}
    )


def from_block(block, tmp_path, *shapes):
    block.initialize(mx.init.Xavier())
    block.hybridize()
    block(*(mx.nd.ones(shape) for shape in shapes))
    block.export(tmp_path / "net")
    return oarlock.Model.load(tmp_path / "net")


def run(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)


def ports(path):
    session = onnxruntime.InferenceSession(path)
    return {each.name: each.shape for each in session.get_inputs()}, [each.name for each in session.get_outputs()]


def sample(*shape):
    return RNG.normal(size=shape).astype("f")


@oarlock.custom_op(shapes=lambda scores: {"label": scores[:1]})
def onnx_test_loss(scores, label, *, heat=1.0, xp):
    powers = xp.exp(scores / heat)
    return powers / powers.sum(axis=1, keepdims=True)


@onnx_test_loss.backward
def _(output, label, xp):
    return output - (label[:, None] == xp.arange(output.shape[1])), None


@oarlock.custom_op
def onnx_test_cube(x):
    return x**3


def test_an_export_keeps_onnx_runtimes_telemetry_off(tmp_path):
    from_block(nn.Dense(2), tmp_path, (1, 3))
    home = tmp_path / "home"
    home.mkdir()
    command = [sys.executable, "-m", "oarlock", "export", tmp_path / "net", tmp_path / "net.onnx"]
    subprocess.run(command, env={"HOME": str(home), "PATH": os.environ["PATH"]}, check=True, timeout=120)
    # Its uploader keeps a device's id and a queue of events there.
    assert not list(home.rglob("*onnxruntime*"))


def test_a_classifier_needs_no_shape_and_takes_any_batch_and_size(tmp_path):
    net = S.BatchNorm(S.Convolution(DATA, kernel=(3, 3), stride=(2, 2), num_filter=4))
    net = S.Pooling(net, kernel=(3, 3), stride=(2, 2), pooling_convention="full", pool_type="avg")
    net = S.SoftmaxOutput(S.FullyConnected(S.Pooling(net, global_pool=True), num_hidden=3), name="softmax")
    model = model_of(net, data=(1, 2, 9, 9))
    path, images = model.to_onnx(tmp_path / "model.onnx"), sample(5, 2, 21, 14)
    onnx.checker.check_model(path, full_check=True)
    assert ports(path) == ({"data": ["batch", 2, "height", "width"]}, ["softmax_output"])
    np.testing.assert_allclose(run(path, data=images)[0], model.predict(images), atol=1e-5)


@pytest.mark.parametrize(
    ("head", "gives"),
    [
        (lambda x: onnx_test_loss(x, LABEL), lambda x: np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)),
        (lambda x: S.MakeLoss(mx.gluon.loss.SoftmaxCELoss()(x, LABEL)), lambda x: x),
        (lambda x: S.MakeLoss(mx.gluon.loss.SigmoidBCELoss()(x, LABEL)), lambda x: x),
        (lambda x: S.Group([S.MakeLoss(S.square(x - S.Variable("target"))), S.BlockGrad(S.tanh(x))]), np.tanh),
        (lambda x: S.LogisticRegressionOutput(x, LABEL), lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_a_loss_becomes_its_prediction(head, gives, tmp_path):
    weights, rows = {"fc_weight": sample(3, 4), "fc_bias": sample(3)}, sample(6, 4)
    path = oarlock.Model(head(S.FullyConnected(DATA, num_hidden=3, name="fc")), weights).to_onnx(tmp_path / "m.onnx")
    (found,) = run(path, data=rows)
    np.testing.assert_allclose(found, gives(rows @ weights["fc_weight"].T + weights["fc_bias"]), atol=1e-5)


def test_another_custom_operator_needs_a_translation_that_is_right(tmp_path):
    net = onnx_test_loss(onnx_test_cube(S.FullyConnected(DATA, num_hidden=3)), LABEL, heat=2.0)
    model, path = model_of(net, data=(2, 4)), tmp_path / "model.onnx"
    cube, loss = (
        {"onnx_test_cube": lambda x: x**3},
        {"onnx_test_loss": lambda x, label, heat: S.softmax(x / float(heat))},
    )
    for translations, why in (
        ({}, "'onnx_test_cube'"),
        (cube, "'onnx_test_loss'"),
        (loss | {"onnx_test_cube": S.square}, "does not give"),
    ):
        with pytest.raises(mx.MXNetError, match=why):
            model.to_onnx(path, translations=translations)
    assert not any(tmp_path.iterdir())
    rows = sample(3, 4)
    np.testing.assert_allclose(
        run(model.to_onnx(path, translations=cube | loss), data=rows)[0], model.predict(rows), atol=1e-5
    )


def test_a_file_that_differs_is_not_left_and_replaces_nothing(tmp_path, monkeypatch):
    (path := tmp_path / "model.onnx").write_text("earlier")
    real = comparing.runtime_outputs
    monkeypatch.setattr(comparing, "runtime_outputs", lambda *given: [each + 1 for each in real(*given)])
    with pytest.raises(mx.MXNetError, match=r"not written.*differs by up to 1"):
        model_of(S.FullyConnected(DATA, num_hidden=3), data=(2, 4)).to_onnx(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_recurrent_layers_and_loops_take_any_length(tmp_path):
    class Net(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.words, self.layers = nn.Embedding(9, 4), mx.gluon.rnn.LSTM(3, 2, "NTC", bidirectional=True)

        def hybrid_forward(self, F, x):
            steps = F.swapaxes(self.layers(self.words(x)), 0, 1)
            sums, _ = F.contrib.foreach(
                lambda row, total: (row + total, row + total), steps, F.zeros_like(F.sum(steps, 0))
            )
            halved = F.contrib.while_loop(lambda y: F.max(y) > 0.01, lambda y: (F.sum(y), [y / 2]), [F.abs(sums)], 20)
            return F.contrib.cond(F.sum(halved[0]) > 0, lambda: halved[1][0], lambda: sums)

    net, words = Net(), RNG.integers(0, 9, (3, 11)).astype("f")
    path = from_block(net, tmp_path, (2, 5)).to_onnx(tmp_path / "model.onnx")
    np.testing.assert_allclose(run(path, data=words)[0], net(mx.nd.array(words)).asnumpy(), atol=1e-6)


def test_large_weights_go_into_a_file_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MOST_INSIDE", 1000)
    model, rows = model_of(S.FullyConnected(DATA, num_hidden=40), data=(2, 50)), sample(2, 50)
    path = model.to_onnx(tmp_path / "model.onnx")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    np.testing.assert_allclose(oarlock.Model.load(path).predict(rows), model.predict(rows), atol=1e-5)

    outside = onnx.load(path, load_external_data=False)
    (inner := tmp_path / "inner").mkdir()
    (inner / "link").symlink_to(tmp_path / "model.onnx.data")
    for location in ("../model.onnx.data", str(tmp_path / "model.onnx.data"), "link"):
        next(each for each in outside.graph.initializer if each.external_data).external_data[0].value = location
        (inner / "model.onnx").write_bytes(outside.SerializeToString())
        with pytest.raises(mx.MXNetError, match="outside the model's folder"):
            oarlock.Model.load(inner / "model.onnx")


def test_the_command_exports_files_whose_custom_loss_is_not_here(tmp_path):
    model = model_of(onnx_test_loss(S.FullyConnected(DATA, num_hidden=3, name="fc"), LABEL), data=(2, 4))
    mx.model.save_checkpoint(
        tmp_path / "net", 1, model.symbol, {n: mx.nd.array(v) for n, v in model.params.items()}, {}
    )
    command = [sys.executable, "-m", "oarlock", "export", "--json", tmp_path, tmp_path / "model.onnx"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert json.loads(done.stdout)["outputs"] == [{"name": "fc_output", "dtype": "float32", "shape": ["batch", 3]}]
    assert "'onnx_test_loss' is not here" in done.stderr
    refused = CliRunner().invoke(
        main, ["export", str(tmp_path / "net"), str(tmp_path / "other.onnx"), "--input", "2,5"]
    )
    assert refused.exit_code == 3 and "(3, 5)" in refused.output


def test_mxnets_calls_go_out_and_come_back(tmp_path):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(4, 3), nn.BatchNorm(), nn.PReLU(), nn.Dense(3))
    from_block(net, tmp_path, (1, 2, 6, 6))
    files, images = (
        (str(tmp_path / "net-symbol.json"), str(tmp_path / "net-0000.params")),
        mx.nd.array(sample(4, 2, 6, 6)),
    )
    path = mx.contrib.onnx.export_model(*files, [(1, 2, 6, 6)], np.float32, str(tmp_path / "model.onnx"))
    assert mx.contrib.onnx.get_model_metadata(path)["input_tensor_data"] == [("data", (0, 2, 6, 6))]
    symbol, _, states = mx.contrib.onnx.import_model(path)
    assert len(states) == len(symbol.list_auxiliary_states()) == 2
    again = mx.contrib.onnx.import_to_gluon(path, mx.cpu())
    with mx.autograd.record():
        losses = [each(images).square().sum() for each in (net, again)]
    mx.autograd.backward(losses)
    for name, parameter in net.collect_params(".*(weight|gamma|beta)").items():
        np.testing.assert_allclose(again.params[name].grad().asnumpy(), parameter.grad().asnumpy(), atol=1e-4)


ENCODER = """
<ir_version: 8, opset_import: ["": 11]>
encoder (int64[batch, length] words) => (float[batch, 4] scores)
<int64 zero = {0}, int64 one = {1}, int64[2] heads = {2, 4}, int64[1] start = {0}, int64[1] width = {8},
 float two = {2.0}, float eps = {1e-5}, float root = {1.4142135}, float unit = {1.0}, float half = {0.5}>
{
    shape = Shape(words)  rows = Gather(shape, zero)  count = Gather(shape, one)
    first = Unsqueeze<axes = [0]>(rows)  second = Unsqueeze<axes = [0]>(count)
    found = Gather(table, words)  places = Slice(positions, start, second)  x = Add(found, places)
    split = Concat<axis = 0>(first, second, heads)  joined = Concat<axis = 0>(first, second, width)
    product = MatMul(x, weight)  projected = Add(product, bias)  parts = Reshape(projected, split)
    q = Transpose<perm = [0, 2, 1, 3]>(parts)  k = Transpose<perm = [0, 2, 3, 1]>(parts)
    qk = MatMul(q, k)  scaled = Div(qk, two)  shares = Softmax<axis = 3>(scaled)  mixed = MatMul(shares, q)
    turned = Transpose<perm = [0, 2, 1, 3]>(mixed)  merged = Reshape(turned, joined)  y = Add(merged, x)
    mean = ReduceMean<axes = [-1]>(y)  centred = Sub(y, mean)  squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)  padded = Add(variance, eps)  deviation = Sqrt(padded)
    standard = Div(centred, deviation)  stretched = Mul(standard, gamma)  z = Add(stretched, beta)
    inner = Div(z, root)  bell = Erf(inner)  gate = Add(bell, unit)  gated = Mul(z, gate)  active = Mul(gated, half)
    pooled = Gather<axis = 1>(active, zero)  scores = MatMul(pooled, head)
}
"""


def encoder(path):
    model = parser.parse_model(ENCODER)
    shapes = {"table": (9, 8), "positions": (70, 8), "weight": (8, 8), "head": (8, 4)}
    shapes |= dict.fromkeys(("bias", "gamma", "beta"), (8,))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(sample(*shape), name) for name, shape in shapes.items())
    onnx.save(model, path)
    return oarlock.Model.load(path)


def test_an_encoder_that_was_taken_apart_is_put_together_and_trains_in_a_job(client, tmp_path):
    model, words = encoder(tmp_path / "in.onnx"), RNG.integers(0, 9, (64, 5))
    operators = {node.op.name for node in model.symbol._graph.nodes if node.op}
    assert {"LayerNorm", "LeakyReLU"} <= operators and not {"erf", "sqrt", "shape_array"} & operators
    np.testing.assert_allclose(model.predict(words), run(tmp_path / "in.onnx", words=words)[0], atol=1e-4)
    job = client.submit(
        onnx_test_loss(model.symbol, LABEL),
        params=model.params,
        train=({"words": words}, {"label": words[:, 0] % 4}),
        **{"batch_size": 16, "epochs": 15, "workers": 2, "optimizer": "adam", "metrics": ["accuracy"]},
        optimizer_params={"learning_rate": 0.05},
    )
    result = job.wait(progress=False)
    assert result.metrics["train"]["accuracy"] > 0.9 and "attention" in job.status().kernels
    longer = RNG.integers(0, 9, (3, 12))
    found = run(result.model.to_onnx(tmp_path / "out.onnx"), words=longer)[0]
    np.testing.assert_allclose(found, result.model.predict({"words": longer}), atol=1e-4)


def test_one_error_names_every_missing_operator_and_a_broken_file_says_so(tmp_path):
    path = tmp_path / "model.onnx"
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] z) { y = NonZero(x) z = my.Own(y) }'
    onnx.save(parser.parse_model(text), path)
    with pytest.raises(mx.MXNetError, match=r"not supported: NonZero, my\.Own"):
        oarlock.Model.load(path)
    for data in (path.read_bytes()[:30], b"", b"<html>Not found</html>"):
        path.write_bytes(data)
        with pytest.raises(mx.MXNetError, match="is not an ONNX model"):
            oarlock.Model.load(path)


def test_safetensors_go_wherever_params_do(tmp_path):
    from safetensors.numpy import load_file

    net, path = nn.Dense(3, in_units=2), tmp_path / "net.safetensors"
    net.initialize()
    net.save_parameters(path)
    (other := nn.Dense(3)).load_parameters(path)
    np.testing.assert_array_equal(load_file(path)["weight"], other.weight.data().asnumpy())
    mx.nd.save(path, {"half": mx.nd.ones(2).astype("bfloat16")})
    (loaded,) = mx.nd.load(path).values()
    loaded += 1
    assert (loaded.astype("float32").asnumpy().tolist(), np.dtype(loaded.dtype).name) == ([2, 2], "bfloat16")
    with pytest.raises(mx.MXNetError, match="needs a dict"):
        mx.nd.save(path, [loaded])
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(mx.MXNetError, match="is damaged"):
        mx.nd.load(path)


def test_a_running_statistic_that_was_merged_with_an_equal_weight_gets_an_array_of_its_own(tmp_path):
    model = parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]> g (float[n, 2] x) => (float[n, 2] y)
        <float[2] ones = {1, 1}, float[2] zeros = {0, 0}> { y = BatchNormalization(x, ones, zeros, zeros, ones) }"""
    )
    onnx.save(model, tmp_path / "model.onnx")
    _, weights, states = mx.contrib.onnx.import_model(str(tmp_path / "model.onnx"))
    assert set(weights) == {"ones", "zeros"} and len(states) == 2


@mx.operator.register("onnx_test_targets")
class Targets(mx.operator.CustomOpProp):
    """As RetinaFace's, it cannot tell its labels' shape."""

    def __init__(self):
        super().__init__(need_top_grad=False)

    def list_arguments(self):
        return ["scores", "labels"]

    def list_outputs(self):
        return ["chosen", "mask"]

    def infer_shape(self, shapes):
        return shapes, [[shapes[1][0]], shapes[0]]


@pytest.mark.parametrize("op_type", ["onnx_test_targets", "not_here"])
def test_a_detectors_chosen_targets_go_with_its_labels(op_type, tmp_path):
    scores, boxes = (S.FullyConnected(DATA, num_hidden=4, name=name) for name in ("scores", "boxes"))
    model = model_of(S.Group([scores, boxes]), data=(2, 5))
    chosen, mask = S.Custom(scores, S.Variable("label_stride8"), op_type="onnx_test_targets")
    weights = S.Variable("box_weights") * mask
    loss = S.MakeLoss(weights * S.smooth_l1(boxes - S.Variable("box_targets")))
    whole = S.Group([S.SoftmaxOutput(scores, chosen, name="classes"), loss, S.BlockGrad(weights)])
    mx.model.save_checkpoint(tmp_path / "net", 1, whole, {n: mx.nd.array(v) for n, v in model.params.items()}, {})
    (tmp_path / "net-symbol.json").write_text(whole.tojson().replace("onnx_test_targets", op_type))
    done = CliRunner().invoke(main, ["export", str(tmp_path / "net"), str(tmp_path / "model.onnx")])
    assert ports(tmp_path / "model.onnx") == ({"data": ["batch", 5]}, ["classes_output", "boxes_output"]), done.output
