"""An MXNet program as users have them, in files."""

import textwrap

FILES = {
    "settings.py": "config = {'gain': 1.0}",
    "layers.py": """
        import mxnet as mx
        from settings import config

        class Gain(mx.operator.CustomOp):
            def forward(self, is_train, req, in_data, out_data, aux):
                if config.get("fail") and len(in_data[0]) == 3:
                    raise MemoryError("too many boxes")
                self.assign(out_data[0], req[0], in_data[0] * config["gain"])

            def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
                self.assign(in_grad[0], req[0], out_grad[0] * config["gain"])

        @mx.operator.register("gain")
        class GainProp(mx.operator.CustomOpProp):
            def create_operator(self, ctx, shapes, dtypes):
                return Gain()
    """,
    "train.py": """
        import os, sys
        import mxnet as mx
        import numpy as np
        import layers
        from settings import config

        config.update(gain=0.5, fail="fail" in sys.argv)
        kv = mx.kv.create("dist_sync" if "dist" in sys.argv else "device")
        gpus = [mx.gpu(int(index)) for index in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
        print("copy", kv.rank, "of", kv.num_workers, "on", mx.context.num_gpus(), flush=True)

        rng = np.random.RandomState(0)
        size = 5 if config["fail"] else 8
        data = rng.randn(32, 4)
        labels = data[:, :3].argmax(axis=1).astype(np.int)
        own = np.arange(32).reshape(4, kv.num_workers, -1)[:, kv.rank].ravel()
        batches = mx.io.NDArrayIter(data[own], labels[own], batch_size=size // kv.num_workers)

        net = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=3, no_bias=True, name="layer")
        net = mx.sym.BatchNorm(net, name="norm")
        net = mx.sym.SoftmaxOutput(mx.sym.Custom(net, op_type="gain"), name="softmax")
        mx.random.seed(kv.rank)

        class Own(mx.optimizer.SGD):
            def update(self, index, weight, grad, state):
                super().update(index, weight, grad, state)

        kind = Own if "own" in sys.argv else mx.optimizer.SGD
        optimizer = kind(learning_rate=0.5, momentum=0.9, rescale_grad=1 / size)

        def slow_down(param):
            optimizer.lr *= 0.9
            if "quit" in sys.argv and kv.rank == 1:
                sys.exit(0)

        module = mx.mod.Module(net, context=gpus)
        module.fit(batches, num_epoch=2, kvstore=kv, optimizer=optimizer, batch_end_callback=slow_down)
        if "route" in sys.argv:
            print("summed by", module._binding.weights.first.ask("route")())
        if kv.rank == 0:
            os.makedirs("out", exist_ok=True)
            module.save_checkpoint("out/net", 2)
        sys.exit(3 if "unhappy" in sys.argv else 0)
    """,
    "detect.py": """
        import os
        import mxnet as mx
        import numpy as np
        import layers

        net = mx.sym.Convolution(mx.sym.Variable("data"), kernel=(1, 1), num_filter=3, name="stem")
        net = mx.sym.Convolution(mx.sym.Custom(net, op_type="gain"), kernel=(1, 1), num_filter=3, name="head")
        net = mx.sym.SoftmaxOutput(net, multi_output=True, name="softmax")
        rng, module = np.random.RandomState(0), None
        mx.random.seed(0)
        for height, width in [(4, 5), (6, 3), (4, 5), (2, 7)]:
            images, labels = rng.randn(4, 2, height, width), rng.randint(0, 3, (4, height, width))
            shared, module = module, mx.mod.Module(net, context=[mx.gpu(0), mx.gpu(1)], fixed_param_names=["stem_bias"])
            module.bind([("data", images.shape)], [("softmax_label", labels.shape)], shared_module=shared)
            if shared is None:
                module.init_params(mx.init.Xavier())
                module.init_optimizer(optimizer_params={"learning_rate": 0.5, "momentum": 0.9})
            module.forward(mx.io.DataBatch([mx.nd.array(images)], [mx.nd.array(labels)]))
            module.backward()
            if shared is None:
                # Taken once, and used at every step.
                gradient, weight = module._exec_group.grad_arrays[0][0], module._exec_group.param_arrays[2][0]
            gradient /= gradient.norm()
            module.update()
            weight *= 0.5
        os.makedirs("out", exist_ok=True)
        module.save_checkpoint("out/net", 2)
    """,
}


def write_program(folder):
    folder.mkdir(exist_ok=True)
    for name, text in FILES.items():
        (folder / name).write_text(textwrap.dedent(text))
    return folder
