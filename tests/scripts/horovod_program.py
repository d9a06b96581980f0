"""Run on several replicas. Each check compares Horovod's result with one that a replica works out alone."""

import warnings

import horovod.mxnet as hvd
import mxnet as mx
import numpy as np
from horovod.mxnet.mpi_ops import allreduce_
from mxnet import autograd, gluon

hvd.init()
RANK, SIZE = hvd.rank(), hvd.size()
RANKS, CONTEXT = range(SIZE), mx.gpu(hvd.local_rank())
LARGE = 70_000


def same(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual.asnumpy().astype("float64"), expected, tolerance, tolerance)


def values_of(rank, shape, dtype="float32"):
    return np.random.default_rng(rank).uniform(-9, 9, shape).astype(dtype)


def own(shape, dtype="float32"):
    return mx.nd.array(values_of(RANK, shape, dtype), CONTEXT, dtype)


def check_reductions():
    functions = {hvd.Average: np.mean, hvd.Sum: np.sum, hvd.Min: np.min, hvd.Max: np.max, hvd.Product: np.prod}
    for shape in ((2, 3), (LARGE,)):
        for dtype in ("float16", "float32", "float64", "int32"):
            every, given = np.array([values_of(rank, shape, dtype) for rank in RANKS], "float64"), own(shape, dtype)
            tolerance = 2e-3 if dtype == "float16" else 1e-4
            for op, function in functions.items():
                result = hvd.allreduce(given, op=op)
                assert (result.dtype, result.context) == (given.dtype, CONTEXT)
                same(result, function(every, 0).astype(dtype), tolerance)
            assert allreduce_(given, False, prescale_factor=2, postscale_factor=3) is given
            same(given, 6 * every.sum(0), tolerance)
    same(hvd.allreduce(mx.nd.array([2**60 + 1], dtype="int64"), op=hvd.Sum) % 8, SIZE)
    shapes = [(3,), (LARGE,), (5, 2), (1,)]
    for result, shape in zip(hvd.grouped_allreduce([own(shape) for shape in shapes]), shapes):
        same(result, np.mean([values_of(rank, shape) for rank in RANKS], 0))
    total = sum(values_of(rank, (SIZE + 1, 2)) for rank in RANKS)
    same(hvd.reducescatter(own((SIZE + 1, 2)), hvd.Sum), np.array_split(total, SIZE)[RANK])


def check_moves():
    same(hvd.allgather(own((2 * RANK, 3))), np.concatenate([values_of(rank, (2 * rank, 3)) for rank in RANKS]))
    given = own((LARGE,))
    same(hvd.broadcast(given, 1), values_of(1, LARGE))
    same(given, values_of(RANK, LARGE))
    hvd.broadcast_(given[:2], 0)
    same(given[:3], [*values_of(0, 2), values_of(RANK, 3)[2]])
    same(hvd.alltoall(own((SIZE, 2))), [values_of(rank, (SIZE, 2))[RANK] for rank in RANKS])
    received, counts = hvd.alltoall(mx.nd.array(np.repeat(RANKS, RANK + 1) + 10 * RANK), [RANK + 1] * SIZE)
    same(received, [RANK + 10 * rank for rank in RANKS for _ in range(rank + 1)])
    same(counts, [rank + 1 for rank in RANKS])
    assert hvd.broadcast_object((lambda rank: lambda: rank)(RANK), 1)() == 1
    assert hvd.allgather_object({"rank": RANK}) == [{"rank": rank} for rank in RANKS]


def check_store():
    store, given, out = mx.kv.create("horovod"), own((2,)), mx.nd.zeros(2)
    assert (store.rank, store.local_rank, store.num_workers) == (RANK, hvd.local_rank(), SIZE)
    store.pushpull("sum", given, out)
    same(out, sum(values_of(rank, 2) for rank in RANKS))
    store.broadcast("sum", given, out)
    same(out, values_of(0, 2))


def network(seed):
    mx.random.seed(seed)
    net = gluon.nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(gluon.nn.Dense(300, "tanh", in_units=256), gluon.nn.Dense(3))
    net.initialize(mx.init.Xavier(), CONTEXT)
    return net


def batch_of(ranks, step):
    data = np.concatenate([values_of(step * SIZE + rank, (4, 256)) / 9 for rank in ranks])
    return mx.nd.array(data, CONTEXT), mx.nd.array(data[:, :3].argmax(1), CONTEXT)


def sgd(**options):
    return mx.optimizer.SGD(learning_rate=0.1, momentum=0.9, wd=0.01, **options)


def gluon_weights(net, trainer, ranks):
    for step in range(3):
        data, labels = batch_of(ranks, step)
        with autograd.record():
            loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(data), labels)
        loss.backward()
        trainer.step(len(data))
    return [parameter.data() for parameter in net.collect_params().values()]


def check_trainers():
    whole = network(1)
    expected = gluon_weights(whole, gluon.Trainer(whole.collect_params(), sgd()), RANKS)
    for tolerance, make in (
        (1e-5, lambda params: hvd.DistributedTrainer(params, sgd())),
        (1e-5, lambda params: hvd.DistributedTrainer(params, sgd(), gradient_predivide_factor=4)),
        (1e-3, lambda params: hvd.DistributedTrainer(params, sgd(), compression=hvd.Compression.fp16)),
        (1e-5, lambda params: hvd.DistributedTrainer(params, hvd.DistributedOptimizer(sgd()))),
        (1e-5, lambda params: gluon.Trainer(params, hvd.DistributedOptimizer(sgd(rescale_grad=1 / 4)), kvstore=None)),
    ):
        net = network(RANK)
        net.hybridize(tolerance == 1e-3)
        hvd.broadcast_parameters(net.collect_params(), root_rank=1)
        with warnings.catch_warnings(action="ignore"):
            trainer = make(net.collect_params())
        for weight, other in zip(gluon_weights(net, trainer, [RANK]), expected):
            same(weight, other.asnumpy(), tolerance)


def check_a_parameter_that_one_replica_uses():
    used, unused = parameters = [gluon.Parameter(name, shape=(1,), init="zeros") for name in ("used", "unused")]
    for parameter in parameters:
        parameter.initialize(ctx=CONTEXT)
        parameter.grad()[:] = 100
    trainer = hvd.DistributedTrainer(parameters, "sgd", {"learning_rate": 1})
    if RANK == 1:
        with autograd.record():
            loss = used.data() * SIZE
        loss.backward()
    trainer.step(1, ignore_stale_grad=True)
    same(mx.nd.concat(used.data(), unused.data(), dim=0), [-1, 0])


def module_weights(seed, ranks, optimizer):
    data, labels = (mx.nd.concat(*parts, dim=0) for parts in zip(*(batch_of(ranks, step) for step in range(3))))
    rows = mx.io.NDArrayIter(data, labels, 4 * len(ranks))
    module = mx.mod.Module(mx.sym.SoftmaxOutput(network(seed)(mx.sym.var("data")), name="softmax"), context=CONTEXT)
    module.bind(rows.provide_data, rows.provide_label)
    module.init_params(mx.init.Xavier())
    arguments, states = module.get_params()
    hvd.broadcast_parameters(arguments)
    module.set_params(arguments, states)
    with warnings.catch_warnings(action="ignore"):
        module.fit(rows, optimizer=optimizer, kvstore=None, num_epoch=1)
    assert type(module._updater.optimizer) is mx.optimizer.SGD
    return module, module.get_params()[0].values()


def check_modules():
    _, expected = module_weights(0, RANKS, sgd(rescale_grad=1 / (4 * SIZE)))
    module, weights = module_weights(RANK, [RANK], hvd.DistributedOptimizer(sgd(rescale_grad=1 / 4), 2))
    for weight, other in zip(weights, expected):
        same(weight, other.asnumpy())
    return module


def check_replicas_out_of_step():
    module = check_modules()
    for calls, words in (
        ((module.update, lambda: hvd.allreduce(own((2,)), name="loss")), ["Module.update(", "allreduce 'loss' ("]),
        ([lambda: hvd.allreduce(own((LARGE + RANK,)))] * 2, [f"({LARGE},)", f"({LARGE + 1},)"]),
        ([lambda: hvd.allgather(own((1, 2 + RANK)))] * 2, ["rows of (2,)", "rows of (3,)"]),
        ([lambda: hvd.broadcast(own((1,)), RANK)] * 2, ["root_rank=0", "root_rank=1"]),
    ):
        try:
            calls[bool(RANK)]()
        except mx.MXNetError as error:
            assert all(word in str(error) for word in words), error
        else:
            raise AssertionError(f"No error names {words}.")


def check_arrays_that_wait_in_a_queue():
    """SyncBatchNorm over a replica's own contexts puts all GPU work in queues from then on, so this comes last."""
    norm, contexts = gluon.contrib.nn.SyncBatchNorm(1, 2), [mx.gpu(0), mx.gpu(1)]
    norm.initialize(ctx=contexts)
    trainer = hvd.DistributedTrainer(norm.collect_params(), "sgd", {"learning_rate": 1})
    with autograd.record():
        losses = [norm(mx.nd.full((1, 1), at, context)) * (RANK + at) for at, context in enumerate(contexts)]
    autograd.backward(losses)
    trainer.step(1)
    for context in contexts:
        same(mx.nd.concat(norm.gamma.data(context), norm.beta.data(context), dim=0), [0, -SIZE], 1e-4)
    check_reductions()
    check_modules()


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
print(f"checked on {RANK} of {SIZE}, here {hvd.local_rank()} of {hvd.local_size()}\n", end="", flush=True)
hvd.shutdown()
