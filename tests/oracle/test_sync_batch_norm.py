import numpy as np

import oarlock_mx as mx
from tests.support.compare import assert_close


def step_of_a_module(mx, data, grad, contexts):
    layer = mx.gluon.contrib.nn.SyncBatchNorm(num_devices=contexts, momentum=0.6, prefix="norm_")
    net = mx.sym.load_json(layer(mx.sym.var("data")).tojson())
    module = mx.mod.Module(net, label_names=None, context=[mx.cpu(i) for i in range(contexts)])
    module.bind([("data", data.shape)], inputs_need_grad=True)
    module.init_params()
    module.init_optimizer(optimizer_params={"learning_rate": 1})
    module.forward(mx.io.DataBatch([mx.nd.array(data)]), is_train=True)
    module.backward([mx.nd.array(grad)])
    module.update()
    arrays = [module.get_outputs()[0], module.get_input_grads()[0]]
    params = {name: array.asnumpy() for group in module.get_params() for name, array in sorted(group.items())}
    return repr(layer).replace(f"ndev={contexts}", "ndev"), [array.asnumpy() for array in arrays], params


def test_the_layer_on_two_contexts_is_mxnets_on_the_whole_batch(mxnet):
    """The oracle's engine has one thread, on which two contexts would wait for each other for ever."""
    data, grad = np.random.default_rng(0).normal(size=(2, 6, 3, 4, 4)).astype("f")
    assert_close(step_of_a_module(mx, data, grad, 2), mxnet(step_of_a_module, data, grad, 1), 1e-4)
