"""Models that people published, run as they would run them."""

import numpy as np
import pytest

import oarlock_mx as mx


def input_of(shape):
    return mx.nd.array(np.random.RandomState(0).uniform(0, 1, shape).astype("float32"))


def test_a_trained_model_gives_mxnets_outputs(real_models):
    folder, shape = "cifar_resnet20_v1", (1, 3, 32, 32)
    (symbol_file,), (params_file,) = (list(real_models.glob(f"{folder}/*.{kind}")) for kind in ("json", "params"))
    symbol, saved = mx.sym.load(str(symbol_file)), mx.nd.load(str(params_file))
    args, aux = ({key[4:]: value for key, value in saved.items() if key.startswith(kind)} for kind in ("arg:", "aux:"))
    module = mx.mod.Module(symbol, label_names=None)
    module.bind([("data", shape)], for_training=False)
    module.set_params(args, aux)
    module.forward(mx.io.DataBatch([input_of(shape)]))

    expected = np.load(real_models / folder / "ref.npz")
    assert set(expected) == set(module.output_names)
    for name, output in zip(module.output_names, module.get_outputs()):
        np.testing.assert_allclose(output.asnumpy(), expected[name], rtol=0, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("folder", "shape"),
    [("sym_resnet152", (1, 3, 224, 224)), ("sym_squeezenet_v12", (1, 3, 227, 227)), ("legacy_mxnet", (1, 200))],
)
def test_a_classifier_without_weights_binds_and_gives_probabilities(real_models, folder, shape):
    (symbol_file,) = real_models.glob(f"{folder}/*.json")
    executor = mx.sym.load(str(symbol_file)).simple_bind(mx.cpu(), grad_req="null", data=shape)
    (output,) = executor.forward(data=input_of(shape))
    np.testing.assert_allclose(output.asnumpy().sum(), 1, rtol=1e-5)
