"""The same training step in Oarlock, MXNet and PyTorch: a host batch, forward, backward, and SGD with momentum.

Each function takes a network's name and the largest shape of its batch, and returns `step(batch) -> probabilities`.
"""

import networks
import numpy as np

OPTIMIZER = {"learning_rate": 0.001, "momentum": 0.9, "wd": 1e-4}


def batch_of(shape):
    rng = np.random.default_rng(0)
    return {
        "data": rng.standard_normal(shape, "float32"),
        "softmax_label": rng.integers(0, 10, shape[0]).astype("float32"),
    }


def _weight(rng, shape):
    """Every side draws its layers' weights in the same order."""
    return rng.standard_normal(shape, "float32") * np.float32(np.prod(shape[1:]) ** -0.5)


def problem(mx, name):
    """A network's symbol, its starting values and a batch."""
    build, shape = networks.WORK[name]
    symbol, batch, rng = build(mx), batch_of(shape), np.random.default_rng(1)
    argument_shapes, _, aux_shapes = symbol.infer_shape(data=shape)
    values = {}
    for key, size in zip(symbol.list_arguments() + symbol.list_auxiliary_states(), argument_shapes + aux_shapes):
        if key.endswith("weight"):
            values[key] = _weight(rng, size)
        elif key not in batch:
            values[key] = np.full(size, key.endswith(("gamma", "var")), "float32")
    return symbol, values, batch


def oarlock_step(name, shape, sgd=OPTIMIZER, bfloat16=False):
    import oarlock_mx as mx
    from oarlock_engine.compiler.planner import Mode, Planner
    from oarlock_engine.ir.arrays import BFLOAT16
    from oarlock_engine.ir.devices import HOST
    from oarlock_engine.optim.flat import FlatLayout
    from oarlock_engine.parallel.data_parallel import DataParallel
    from oarlock_engine.parallel.exchange import SoloExchange
    from oarlock_engine.parallel.group import ExecutorGroup, ShardBatch
    from oarlock_engine.parallel.replica import Replica
    from oarlock_engine.runtime.randomness import RandomStream
    from oarlock_mx._updating import WeightUpdater

    symbol, values, _ = problem(mx, name)
    names = [key for key in symbol.list_arguments() if key in values]
    layout = FlatLayout({key: values[key].shape for key in names}, np.dtype("float32"))
    parallel = DataParallel(HOST, layout, SoloExchange(HOST, layout))
    replica = Replica(parallel, [0], values, symbol.list_auxiliary_states())
    group = ExecutorGroup(Planner(symbol._graph, HOST, {}, Mode(BFLOAT16 if bfloat16 else None)), replica)
    optimizer = mx.optimizer.SGD(rescale_grad=1 / shape[0], param_idx2name=dict(enumerate(names)), **sgd)
    updater = WeightUpdater(optimizer, parallel, mx.cpu())

    def step(batch):
        outputs = group.forward_backward([ShardBatch(0, batch, RandomStream(0))], lambda _, arrays: arrays[0].copy())
        parallel.sum_gradients()
        updater.update({})
        return outputs[0]

    return step


def mxnet_step(name, shape, contexts=1, sgd=OPTIMIZER):
    import mxnet as mx

    symbol, values, _ = problem(mx, name)
    module = mx.mod.Module(symbol, context=[mx.cpu(number) for number in range(contexts)])
    module.bind([("data", shape)], [("softmax_label", shape[:1])])
    arrays = {key: mx.nd.array(values.pop(key)) for key in list(values)}
    module.set_params(arrays, arrays, allow_extra=True)
    module.init_optimizer(optimizer="sgd", optimizer_params=sgd)

    def step(batch):
        module.forward_backward(mx.io.DataBatch([mx.nd.array(batch["data"])], [mx.nd.array(batch["softmax_label"])]))
        module.update()
        mx.nd.waitall()
        return module.get_outputs()[0].asnumpy()

    return step


def torch_step(
    name, shape, channels_last=False, wrap=lambda model: model, sgd=OPTIMIZER, compiles=False, bfloat16=False
):
    import torch
    import torch_networks

    torch.set_flush_denormal(True)
    model, rng = getattr(torch_networks, name)(), np.random.default_rng(1)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            layer.weight.data = torch.from_numpy(_weight(rng, tuple(layer.weight.shape)))
            if layer.bias is not None:
                layer.bias.data.zero_()
    layout = torch.channels_last if channels_last and len(shape) == 4 else torch.contiguous_format
    model = wrap(model.to(memory_format=layout))
    model = torch.compile(model) if compiles else model
    optimizer = torch.optim.SGD(
        model.parameters(), sgd["learning_rate"], sgd["momentum"], weight_decay=sgd["wd"], fused=True
    )

    def step(batch):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            scores = model(torch.from_numpy(batch["data"]).contiguous(memory_format=layout)).float()
        torch.nn.functional.cross_entropy(scores, torch.from_numpy(batch["softmax_label"]).long()).backward()
        optimizer.step()
        return scores.detach().softmax(1).numpy()

    return step
