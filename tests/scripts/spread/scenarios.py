"""Programs that use several contexts. `scenarios.py FILE [NAME...]` pickles what each gives, or its traceback."""

import functools
import os
import pickle
import sys
import traceback

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

GPUS = [mx.gpu(index) for index in range(3)]
SCENARIOS = {}
SETTINGS = {"gain": 1.0}


def scenario(*variants):
    def register(function):
        for variant in variants or [{}]:
            name = "-".join([function.__name__, *(f"{key}={value}" for key, value in variant.items())])
            SCENARIOS[name] = functools.partial(function, **variant)
        return function

    return register


class Noisy(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        noise = np.random.rand() + nd.random.uniform().asscalar()
        self.assign(out_data[0], req[0], in_data[0] * SETTINGS["gain"] + 0.1 * noise)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * SETTINGS["gain"])


class Process(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], nd.full(in_data[0].shape, os.getpid()))


@mx.operator.register("noisy")
class NoisyProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Noisy()


@mx.operator.register("process")
class ProcessProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Process()


class Momentum(mx.optimizer.Optimizer):
    def create_state(self, index, weight):
        return nd.zeros_like(weight)

    def update(self, index, weight, grad, state):
        grad *= self.rescale_grad
        state[:] = 0.9 * state + grad
        weight -= self.lr * state


def batches(count, rows=12, width=6):
    for _ in range(count):
        yield nd.array(np.random.randn(rows, width)), nd.array(np.random.randint(0, 3, rows))


def classifier(custom=False, hidden=8):
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=hidden, name="first")
    net = mx.sym.Dropout(mx.sym.relu(mx.sym.BatchNorm(net, fix_gamma=False, name="norm")), p=0.2)
    net = mx.sym.Custom(net, op_type="noisy") if custom else net
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=3, name="last"), name="softmax")


@scenario({"context": 0}, {"context": 1})
def imperative(context):
    ctx, other = GPUS[context], GPUS[1 - context]
    x = nd.arange(24, ctx=ctx).reshape(2, 3, 4) / 7
    view = x[1]
    view[1:, ::2] = -1
    x[0, [0, 2]] = np.ones(4)
    x *= nd.random.uniform(1, 2, x.shape, ctx=ctx)
    x.attach_grad()
    with autograd.record():
        y = (x[:, 1:, ::2].as_in_context(other) ** 2).as_in_context(mx.cpu()).as_in_context(ctx)
        z = nd.zeros((2, 3), ctx)
        z[:, :2] = y.sum(axis=2)
        loss = (z * x[[0, 1], [2, 0], 1:]).sum() + nd.BlockGrad(x).sum() + x.astype("float16").astype("float32").max()
    loss.backward()
    big = nd.ones((300, 300), ctx) * 2
    big.attach_grad()
    with autograd.record():
        squares = big * big
    big[5:] = 100
    squares.backward()
    masked = x[x > 1]
    copied = pickle.loads(pickle.dumps(view))
    assert (copied.context, masked.context) == (ctx, ctx)
    return [x, view, loss, x.grad, big.grad[::50, ::50], masked, copied, nd.array(x, other, "int32")]


@scenario()
def own_gradient():
    class Cube(autograd.Function):
        def forward(self, x):
            self.save_for_backward(x)
            return x**3

        def backward(self, grad):
            return 3 * grad * self.saved_tensors[0] ** 2

    x = nd.array([1, 2], GPUS[1])
    x.attach_grad("add")
    for _ in range(2):
        with autograd.record():
            y = Cube()(x * 2)
        y.backward(nd.array([1, 10], GPUS[1]))
    with autograd.record():
        y = nd.exp(x)
    return [x.grad, *autograd.grad(y, [x])]


@scenario(
    {},
    {"hybrid": True},
    {"hybrid": True, "each": True, "custom": True},
    {"custom": True, "optimizer": "adam"},
    {"on_store": False, "each": True},
    {"optimizer": "own"},
    {"hybrid": True, "hidden": 100_000},
    {"contexts": "cpu", "hybrid": True},
    {"contexts": "last"},
    {"dtype": "float16"},
    {"compresses": True},
)
def trainer(
    hybrid=False,
    each=False,
    custom=False,
    optimizer="sgd",
    on_store=None,
    hidden=8,
    contexts="gpu",
    dtype="float32",
    compresses=False,
):
    contexts = {"gpu": GPUS, "cpu": [mx.cpu(0), mx.cpu(1)], "last": GPUS[1:]}[contexts]
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(hidden), gluon.nn.BatchNorm(), gluon.nn.Activation("tanh"), gluon.nn.Dropout(0.2))
    if custom:
        net.add(gluon.nn.HybridLambda(lambda F, x: F.Custom(x, op_type="noisy")))
    net.add(gluon.nn.Dense(3))
    net.cast(dtype)
    net.initialize(mx.init.Xavier(), contexts)
    net.hybridize(hybrid)
    options = {"learning_rate": 0.01, "multi_precision": True} | {"sgd": {"momentum": 0.9}}.get(optimizer, {})
    options |= {"epsilon": 0.1} if optimizer == "adam" else {}
    made = Momentum(**options) if optimizer == "own" else mx.optimizer.create(optimizer, **options)
    compression = {"type": "2bit", "threshold": 0.25} if compresses else None
    trainer = gluon.Trainer(net.collect_params(), made, compression_params=compression, update_on_kvstore=on_store)
    criterion, seen = gluon.loss.SoftmaxCrossEntropyLoss(), []
    for step, (data, label) in enumerate(batches(7)):
        SETTINGS["gain"] = 1 + step / 10
        parts = zip(
            gluon.utils.split_and_load(data.astype(dtype), contexts), gluon.utils.split_and_load(label, contexts)
        )
        with autograd.record():
            losses = [criterion(net(x).astype("float32"), y) for x, y in parts]
        for heads in losses if each else [losses]:
            autograd.backward(heads)
        trainer.step(len(data))
        seen += losses
        if step == 2:
            # Only the first copy counts, for a trainer that updates once.
            net[0].bias.data(contexts[0])[:] = 0.5
        if step == 3:
            trainer.save_states("states")
        if step == 5:
            trainer.load_states("states")
    return seen + [copy[:8] for parameter in net.collect_params().values() for copy in parameter.list_data()]


@scenario()
def variable_changed_between_contexts():
    results = []
    for step in range(8):
        for index, ctx in enumerate(GPUS):
            SETTINGS["gain"] = 10 * step + index
            results.append(nd.Custom(nd.ones(1, ctx), op_type="noisy"))
    return results


@scenario({"on_store": True}, {"on_store": False}, {"on_store": "own"})
def executors(on_store, hidden=8):
    net, store = classifier(custom=True, hidden=hidden), mx.kv.create("device")
    bound = [net.simple_bind(ctx, data=(4, 6)) for ctx in GPUS]
    names = [name for name in net.list_arguments() if name not in ("data", "softmax_label")]
    optimizer = (Momentum if on_store == "own" else functools.partial(mx.optimizer.SGD, momentum=0.9))(
        learning_rate=0.002
    )
    updater = mx.optimizer.get_updater(optimizer)
    if on_store:
        store.set_optimizer(optimizer)
    for name in names:
        store.init(name, nd.random.normal(0, 0.1, bound[0].arg_dict[name].shape))
        store.pull(name, [each.arg_dict[name] for each in bound])
    for data, label in batches(4):
        for at, each in enumerate(bound):
            each.forward(True, data=data[4 * at : 4 * at + 4], softmax_label=label[4 * at : 4 * at + 4])
        for each in bound:
            each.backward()
        for name in names:
            grads = [each.grad_dict[name] for each in bound]
            store.push(name, grads)
            store.pull(name, [each.arg_dict[name] for each in bound] if on_store else grads)
            for at, each in enumerate(() if on_store else bound):
                updater(f"{name}{at}", each.grad_dict[name], each.arg_dict[name])
    smaller = bound[1].reshape(data=(2, 6), softmax_label=(2,))
    seen = []
    smaller.set_monitor_callback(lambda name, array: seen.append(array[:1, :3]))
    smaller.forward()
    return seen + [array[:3] for each in bound for array in (*each.arg_arrays, *each.aux_arrays, *each.outputs)]


@scenario()
def large_push():
    store, copies = mx.kv.create("device"), [nd.random.uniform(shape=1_100_000, ctx=ctx) for ctx in GPUS]
    store.init(0, copies[0])
    for _ in range(2):
        store.pushpull(0, copies)
    return [copy[::1000] for copy in copies]


@scenario()
def metrics_of_many_classes():
    metric = mx.metric.create(["acc", "ce", mx.metric.TopKAccuracy(9000)])
    for ctx in GPUS:
        metric.update([nd.arange(32, ctx=ctx) * 1000], [nd.random.uniform(shape=(32, 2**15), ctx=ctx)])
    return [nd.array(metric.get()[1])]


@scenario({"hybrid": False}, {"hybrid": True})
def sync_batch_norm(hybrid):
    results, ((data, label),) = [], batches(1)
    for contexts in (GPUS, [mx.cpu()]):
        mx.random.seed(0), np.random.seed(0)
        net = gluon.nn.HybridSequential()
        net.add(gluon.nn.Dense(5), gluon.contrib.nn.SyncBatchNorm(num_devices=len(contexts)), gluon.nn.Dense(1))
        net.initialize(mx.init.Xavier(), contexts)
        net.hybridize(hybrid)
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
        for _ in range(3):
            parts = zip(gluon.utils.split_and_load(data, contexts), gluon.utils.split_and_load(label, contexts))
            with autograd.record():
                losses = [(net(x).reshape(-1) - y) ** 2 for x, y in parts]
            for loss in losses:
                loss.backward()
            trainer.step(len(data))
        results.append([parameter.list_data()[-1] for parameter in net.collect_params().values()])
    for synced, whole in zip(*results):
        np.testing.assert_allclose(synced.asnumpy(), whole.asnumpy(), atol=1e-5)
    return [array + 1 for array in results[0]]


@scenario()
def executor_on_host_arrays():
    x, grad = nd.array([1, 2]), nd.ones(2)
    executor = (mx.sym.var("x") ** 2).bind(GPUS[1], [x], [grad], "add")
    x[:] = 3
    executor.forward(True)
    executor.backward(nd.ones(2))
    return [executor.outputs[0], grad]


@scenario()
def executor_group():
    net = classifier()
    names = [name for name in net.list_arguments() if name not in ("data", "softmax_label")]
    shapes = [("data", (12, 6))], [("softmax_label", (12,))]
    group = mx.mod.executor_group.DataParallelExecutorGroup(net, GPUS, [1, 2, 3], *shapes, names, True, True)
    start = {name: nd.random.normal(0, 0.3, arrays[0].shape) for name, arrays in zip(names, group.param_arrays)}
    store, metric = mx.kv.create("local"), mx.metric.CrossEntropy()
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.02))
    mx.model._initialize_kvstore(store, group.param_arrays, start, names, True)
    for data, label in batches(3):
        group.forward(mx.io.DataBatch([data], [label]))
        group.backward()
        mx.model._update_params_on_kvstore(group.param_arrays, group.grad_arrays, store, names)
        group.update_metric(metric, [label])
    return [nd.array([metric.get()[1]]), *group.get_outputs(), *group.get_input_grads(), *group.param_arrays[0]]


@scenario(
    {"contexts": (1,)},
    {"contexts": (0,)},
    {"contexts": (1,), "own": True},
    {"contexts": (0, 1, 2)},
    {"contexts": (1, 2), "own": True},
    {"contexts": (0, 1, 2), "adds": True},
    {"contexts": (0, 1), "adds": True, "own": True},
    {"contexts": (0, 1), "loads": (1, 2)},
)
def module(contexts, own=False, adds=False, loads=None):
    module = mx.mod.Module(classifier(custom=True), context=[GPUS[at] for at in contexts], work_load_list=loads)
    module.bind(
        [("data", (12, 6))], [("softmax_label", (12,))], inputs_need_grad=True, grad_req="add" if adds else "write"
    )
    module.init_params(mx.init.Xavier())
    options = {"learning_rate": 0.1, "rescale_grad": 1 / 12}
    module.init_optimizer(optimizer=Momentum(**options) if own else mx.optimizer.SGD(momentum=0.9, **options))
    seen, metric = [], mx.metric.CrossEntropy()
    for step, (data, label) in enumerate(batches(4)):
        module.forward_backward(mx.io.DataBatch([data.as_in_context(GPUS[contexts[0]])], [label]))
        module.update()
        module.update_metric(metric, [label])
        seen += [module.get_outputs()[0].copy(), module.get_input_grads()[0].copy()]
        if step == 1:
            module.save_optimizer_states("states")
        if step == 2:
            module.load_optimizer_states("states")
    assert [part.context for part in module.get_outputs(False)[0]] == [GPUS[at] for at in contexts]
    group = module._exec_group
    held = [array for role in module.get_params() for _, array in sorted(role.items())]
    return [nd.array([metric.get()[1]]), *seen, *held, *group.aux_arrays[0], group.grad_arrays[0][0]]


def in_two_groups():
    shared = mx.sym.var("shared_weight")
    with mx.AttrScope(ctx_group="near"):
        net = mx.sym.FullyConnected(mx.sym.var("data"), shared, num_hidden=6, name="first")
    with mx.AttrScope(ctx_group="far"):
        far = mx.sym.FullyConnected(mx.sym.BatchNorm(net.tanh(), name="norm"), shared, num_hidden=6, name="second")
    with mx.AttrScope(ctx_group="near"):
        return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(far + net, num_hidden=3, name="last"), name="softmax")


@scenario()
def groups():
    results = []
    for group2ctxs in (None, {"near": [GPUS[0], GPUS[1]], "far": [GPUS[1], GPUS[2]]}):
        mx.random.seed(0), np.random.seed(0)
        module = mx.mod.Module(in_two_groups(), context=GPUS[:2], group2ctxs=group2ctxs)
        data, label = next(batches(1, rows=24))
        module.fit(mx.io.NDArrayIter(data, label, 8), num_epoch=2, initializer=mx.init.Xavier())
        results.append([array for role in module.get_params() for _, array in sorted(role.items())])
    for plain, grouped in zip(*results):
        np.testing.assert_allclose(grouped.asnumpy(), plain.asnumpy(), rtol=1e-4, atol=1e-6)
    assert module._exec_group.execs[1].arg_dict["second_bias"].context == GPUS[2]
    return results[1]


@scenario()
def classifier_split_by_class():
    """As for face recognition: each context has a Module with a slice of the classes."""
    heads = [
        mx.mod.Module(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2), label_names=None, context=ctx)
        for ctx in GPUS
    ]
    for head in heads:
        head.bind([("data", (12, 6))], inputs_need_grad=True)
        head.init_params(mx.init.Normal(0.3))
        head.init_optimizer(optimizer_params={"learning_rate": 0.5})
    seen = []
    for data, label in batches(3):
        for head, ctx in zip(heads, GPUS):
            head.forward(mx.io.DataBatch([data.as_in_context(GPUS[0]).as_in_context(ctx)]))
        scores = [head.get_outputs()[0].exp() for head in heads]
        total = nd.add_n(*(each.sum(axis=1, keepdims=True).as_in_context(GPUS[0]) for each in scores))
        for at, (head, each) in enumerate(zip(heads, scores)):
            head.backward(
                [each / total.as_in_context(each.context) - nd.one_hot(label.as_in_context(each.context) - 2 * at, 2)]
            )
            head.update()
        seen += [total, nd.add_n(*(head.get_input_grads()[0].as_in_context(mx.cpu()) for head in heads))]
    return seen


class Mode(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] + isinstance(in_data[0], mx.np.ndarray) + mx.is_np_array())


@mx.operator.register("mode")
class ModeProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Mode()


@scenario({"hybrid": False}, {"hybrid": True})
@mx.use_np
def numpy_mode(hybrid):
    def compute(F, x):
        chosen = F.np.where((x > 1) & (x < 4), x, x[0]).reshape(-1)[[1, -1]]
        return F.Custom(chosen * F.npx.constraint_check(x < 9), op_type="mode")

    block = gluon.nn.HybridLambda(compute)
    block.hybridize(hybrid)
    return [block(mx.np.arange(6, ctx=ctx).reshape(2, 3)) for ctx in GPUS]


@scenario()
def numpy_functions():
    """Some of their operators are not registered, and one shares its name with an operator that is."""
    x = mx.np.array(np.random.rand(3, 3) + np.eye(3), ctx=GPUS[1])
    x.attach_grad()
    with autograd.record():
        y = mx.np.linalg.solve(x, mx.np.arctan2(x, 2)) * mx.np.where(mx.np.isnan(x), 0, x)
    y.backward()
    return [y, x.grad, mx.np.broadcast_to(x[:1], (0, 3)).sum(0), mx.np.unique(x.round())]


@scenario({"api": "gluon"}, {"api": "rows"}, {"api": "module"})
def sparse_tables(api):
    ids = nd.array(np.random.randint(30, size=(6, 2)))
    if api == "module":
        x, table = mx.sym.var("data", stype="csr"), mx.sym.var("table_weight", shape=(30, 2), stype="row_sparse")
        module = mx.mod.Module(mx.sym.SoftmaxOutput(mx.sym.dot(x, table), name="softmax"), context=GPUS)
        batches = mx.io.NDArrayIter(ids.one_hot(30).sum(1).tostype("csr"), ids[:, 0] % 2, 3, False, "discard")
        update = {"optimizer": "adam", "sparse_row_id_fn": lambda batch: {"table_weight": batch.data[0].indices}}
        module.fit(batches, num_epoch=2, **update)
        return [copy for copies in module._exec_group.param_arrays for copy in copies]
    net = gluon.nn.Sequential()
    table = gluon.contrib.nn.SparseEmbedding(30, 2) if api == "rows" else gluon.nn.Embedding(30, 2, sparse_grad=True)
    net.add(table, gluon.nn.Dense(2))
    net.initialize(ctx=GPUS)
    table.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1, "momentum": 0.9, "wd": 0.1})
    for step in range(3):
        with autograd.record():
            losses = [net(part).exp() for part in gluon.utils.split_and_load((ids + step) % 30, GPUS)]
        autograd.backward(losses)
        trainer.step(6)
    return [*table.weight._data, *table.weight.list_grad()]


@scenario()
def sparse_table_before_sync_batch_norm():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Embedding(30, 4, sparse_grad=True), gluon.contrib.nn.SyncBatchNorm(4, num_devices=3))
    net.initialize(mx.init.Normal(1), GPUS)
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    for _ in range(3):
        parts = gluon.utils.split_and_load(nd.array(np.random.randint(30, size=12)), GPUS)
        with autograd.record():
            losses = [net(part).sin() for part in parts]
        autograd.backward(losses)
        trainer.step(12)
    return net[0].weight.list_data()


@scenario()
def gradient_penalty():
    critic, nn = gluon.nn.Sequential(), gluon.nn
    critic.add(nn.Conv2D(4, 3, 2, 1), nn.LeakyReLU(0.2), nn.AvgPool2D(), nn.Dense(5, "tanh"), nn.Dense(1))
    critic.initialize(mx.init.Xavier(), GPUS)
    trainer = gluon.Trainer(critic.collect_params(), "sgd", {"learning_rate": 0.5})
    for _ in range(3):
        penalties = []
        for part in gluon.utils.split_and_load(nd.array(np.random.randn(6, 2, 8, 8)), GPUS):
            part.attach_grad()
            with autograd.record():
                (slopes,) = autograd.grad(critic(part), [part], create_graph=True)
                penalties.append((slopes.flatten().norm(axis=1) - 1) ** 2)
        autograd.backward(penalties)
        trainer.step(6)
    return [*penalties, *(copy for each in critic.collect_params().values() for copy in each.list_data())]


def processes():
    """Which context's process runs each kind of call."""
    net = mx.sym.Custom(mx.sym.var("data"), op_type="process")
    block = gluon.SymbolBlock(net, mx.sym.var("data"))
    module = mx.mod.Module(net, label_names=None, context=GPUS[1])
    module.bind([("data", (1,))], for_training=False)
    module.init_params()
    module.forward(mx.io.DataBatch([nd.ones(1)]))
    with mx.AttrScope(ctx_group="far"):
        far = mx.sym.Custom(mx.sym.var("data"), op_type="process")
    grouped = mx.sym.Group([far, mx.sym.var("other") + 0]).simple_bind(
        GPUS[0], "null", group2ctx={"far": GPUS[1]}, data=(1,), other=(1,)
    )
    found = {
        "call": [nd.Custom(nd.ones(1, ctx), op_type="process") for ctx in GPUS],
        "block": [block(nd.ones(1, ctx)) for ctx in GPUS],
        "executor": [net.simple_bind(ctx, data=(1,)).forward()[0] for ctx in GPUS],
        "module": module.get_outputs(),
        "group": grouped.forward()[:1],
    }
    return {kind: [int(pid.asscalar()) != os.getpid() for pid in pids] for kind, pids in found.items()}


def main(file, *chosen):
    results = {}
    for name in chosen or SCENARIOS:
        mx.random.seed(0), np.random.seed(0)
        SETTINGS["gain"] = 1.0
        try:
            results[name] = [array.asnumpy() for array in SCENARIOS[name]()]
        except Exception:
            results[name] = traceback.format_exc()
    with open(file, "wb") as out:
        pickle.dump((results, processes()), out)


if __name__ == "__main__":
    main(*sys.argv[1:])
