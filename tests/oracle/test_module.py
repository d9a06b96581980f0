import numpy as np
import pytest


def fit(mx, optimizer, options):
    rng = np.random.RandomState(0)
    net = mx.sym.Convolution(mx.sym.Variable("data"), kernel=(3, 3), num_filter=4, no_bias=True, name="conv")
    net = mx.sym.Activation(mx.sym.BatchNorm(net, fix_gamma=False, name="norm"), act_type="tanh")
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=3, name="scores"), name="softmax")
    batches = mx.io.NDArrayIter(rng.randn(24, 2, 5, 5), rng.randint(0, 3, 24), batch_size=8)
    start = {"conv_weight": mx.nd.array(rng.randn(4, 2, 3, 3)), "scores_weight": mx.nd.array(rng.randn(3, 36) / 9)}
    module, seen = mx.mod.Module(net, context=[mx.cpu(0), mx.cpu(1)], fixed_param_names=["norm_beta"]), []
    module.fit(
        batches,
        batches,
        ["acc", "ce"],
        optimizer=optimizer,
        optimizer_params=options,
        arg_params=start,
        allow_missing=True,
        num_epoch=2,
        batch_end_callback=lambda param: seen.append((param.epoch, param.nbatch, float(param.eval_metric.get()[1][1]))),
    )
    params = {name: array.asnumpy() for group in module.get_params() for name, array in sorted(group.items())}
    return params, seen, module.predict(batches).asnumpy(), module.output_shapes


@pytest.mark.parametrize(("optimizer", "options"), [("sgd", {"momentum": 0.9, "wd": 0.01}), ("rmsprop", {})])
def test_fit_on_two_contexts_matches(optimizer, options, agree):
    agree(fit, optimizer, options, tolerance=1e-4)
