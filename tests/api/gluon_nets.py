"""Nets whose files have unusual names. `fixtures/gluon-v1.zip` has what Oarlock 0.1.0 wrote for each."""

import numpy as np

NETS = ["symbol_inside", "symbol_alone", "one_weight", "renaming_child", "shifting_child"]


def through_file(mx, kind, path, action, prefix="body", **options):
    """The names in the file and the net's output, after it has saved seeded weights or loaded some."""
    nn = mx.gluon.nn

    def layers(block, *members):
        with block.name_scope():
            block.add(*[make() for make in members])
        return block

    def as_symbol(*members):
        body, data = layers(nn.HybridSequential(prefix=f"{prefix}_"), *members), mx.sym.var("data")
        return mx.gluon.SymbolBlock(body(data), data, params=body.collect_params())

    def dense(**settings):
        return nn.Dense(2, in_units=2, **settings)

    class Renaming(nn.HybridSequential):
        def _collect_params_with_prefix(self, prefix=""):
            found = super()._collect_params_with_prefix(prefix)
            return {name.replace("weight", "kernel"): value for name, value in found.items()}

    class Shifting(nn.HybridSequential):
        """Some of its names are the plain names of other parameters."""

        def _collect_params_with_prefix(self, prefix=""):
            found = {}
            for number, child in enumerate(self._children.values(), 1):
                found.update(child._collect_params_with_prefix(f"{prefix}.{number}"))
            return found

    def with_head(backbone):
        return layers(nn.HybridSequential(), lambda: backbone, dense)

    net = {
        "symbol_inside": lambda: with_head(as_symbol(dense, dense)),
        "symbol_alone": lambda: as_symbol(dense, lambda: nn.BatchNorm(in_channels=2)),
        "one_weight": lambda: as_symbol(lambda: dense(use_bias=False)),
        "renaming_child": lambda: with_head(layers(Renaming(), dense, dense)),
        "shifting_child": lambda: with_head(layers(Shifting(), dense, dense)),
    }[kind]()
    net.initialize()
    if action == "save":
        rng = np.random.RandomState(0)
        for parameter in net.collect_params().values():
            parameter.set_data(mx.nd.array(rng.rand(*parameter.shape)))
        net.save_parameters(path)
    else:
        net.load_parameters(path, **options)
    return list(mx.nd.load(path)), net(mx.nd.array([[1, -2]])).asnumpy()


def layers_to_pickle(mx):
    nn = mx.gluon.nn
    net = nn.Sequential()
    net.add(mx.gluon.data.vision.transforms.Resize(4, keep_ratio=True), nn.Lambda("transpose"))
    net.add(nn.Conv1DTranspose(4, 2), nn.MaxPool1D(), nn.BatchNorm(epsilon=1), nn.LayerNorm(epsilon=1))
    net.add(nn.GroupNorm(2), nn.InstanceNorm(axis=2), nn.ReflectionPad2D(1))
    net.initialize(mx.init.Constant(0.5))
    return net


def through_layers(mx, net):
    *others, padding = net
    x = mx.nd.array(np.random.RandomState(0).rand(6, 9, 3))
    for layer in others:
        x = layer(x)
    return padding(x.expand_dims(0)).asnumpy()
