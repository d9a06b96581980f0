import subprocess
import sys

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.backends.lookup import tuned_backend
from oarlock_engine.ir.devices import HOST
from oarlock_engine.operators.math.update_rules import Rule, sgd
from oarlock_engine.optim import cpu_update
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.optim.updates import Buffers, Rates, best_update, tuned_update, update_complaint
from oarlock_engine.parallel.data_parallel import DataParallel, UpdateState
from oarlock_engine.parallel.exchange import SoloExchange
from oarlock_mx._updating import WeightUpdater

OPTIMIZERS = [
    *((name, {}) for name in ["sgd", "adam", "adamw", "adagrad", "adadelta", "adamax", "nadam"]),
    *((name, {}) for name in ["ftml", "ftrl", "lamb", "rmsprop", "sgld", "test"]),
    *((name, {"momentum": 0.5}) for name in ["nag", "signum", "dcasgd", "lars"]),
    ("signum", {"momentum": 0}),
    ("rmsprop", {"centered": True, "clip_weights": 1}),
    ("lbsgd", {"momentum": 0.5, "batch_scale": 2}),
    ("lbsgd", {"warmup_strategy": "lars"}),
]
every_optimizer = pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
SHAPES = {"a_weight": (5, 3), "a_bias": (5,)}
DESCENT = Rule(sgd, 0, {})


def optimizer(name, options):
    return mx.optimizer.create(name, wd=0.1, clip_gradient=0.7, param_idx2name=dict(enumerate(SHAPES)), **options)


def data_parallel():
    layout = FlatLayout(SHAPES, np.dtype("float32"))
    return DataParallel(HOST, layout, SoloExchange(HOST, layout))


@every_optimizer
def test_a_traced_rule_matches_the_formula_on_arrays(name, options, ctx):
    rule, device = optimizer(name, options)._next_update(0)[0], ctx._device
    if rule.is_elementwise:
        assert update_complaint(device, tuned_update(tuned_backend(device)), [rule]) is None
    else:
        assert (
            best_update(device, rule, [Buffers([device.zeros((4,), "float32")] * (2 + rule.state_count))]).name
            == "portable"
        )


@every_optimizer
def test_a_worker_without_the_optimizer_makes_the_updaters_steps_across_a_load(name, options):
    rng, worker = np.random.default_rng(0), data_parallel()
    leader, updater = (
        WeightUpdater(optimizer(name, options), data_parallel(), mx.cpu()),
        mx.optimizer.Updater(optimizer(name, options)),
    )
    worker.weights[:] = rng.normal(size=worker.weights.shape)
    weights = [mx.nd.array(values) for values in worker.parameters.values()]
    for seed in range(4):
        worker.exchange.gradients[:] = rng.normal(size=worker.weights.shape)
        worker.sum_gradients()
        mx.random.seed(seed)
        worker.apply(leader.next_step(SHAPES))
        mx.random.seed(seed)
        updater([0, 1], [mx.nd.array(grad) for grad in worker.layout.views(worker.total).values()], weights)
        earlier, worker = worker, data_parallel()
        worker.weights[:] = earlier.weights
        worker.load(earlier.state())
    for weight, values in zip(weights, worker.parameters.values()):
        np.testing.assert_array_equal(values, weight.asnumpy())


def test_a_weight_that_is_not_trained_keeps_its_value_and_state():
    worker = data_parallel()
    worker.load(UpdateState({name: [np.ones(shape)] for name, shape in SHAPES.items()}))
    worker.apply(WeightUpdater(mx.optimizer.SGD(momentum=0.5), worker, mx.cpu()).next_step({"a_bias"}))
    assert [set(values.flat) for values in worker.parameters.values()] == [{0}, {0.5}]
    assert [set(velocity.flat) for (velocity,) in worker.state().states.values()] == [{1}, {0.5}]


def test_threads_share_the_weights_without_gap_or_overlap(monkeypatch):
    monkeypatch.setattr(cpu_update, "spans", lambda *_: [(0, 3), (3, 12), (12, 17)])
    weights, parts = np.zeros(17, "float32"), [slice(0, 10), slice(10, 10), slice(11, 17)]
    update = cpu_update.CompiledUpdate(HOST, [Buffers([weights, np.ones(17, "float32")], parts)])
    update.apply(DESCENT, Rates(1, [1, 3, 2], [0, 0, 0]))
    assert weights.tolist() == [-1] * 10 + [0] + [-2] * 6


@pytest.mark.parametrize("grad", [np.ones(1, "float32"), np.ones(4), np.ones(8, "float32")[::2]])
def test_only_plain_float32_arrays_of_one_shape_go_to_the_compiled_loop(grad):
    assert best_update(HOST, DESCENT, [Buffers([np.ones(4, "float32"), grad])]).name == "portable"


def test_a_trainer_makes_a_compiled_pass_over_each_parameter_and_leaves_views_of_it_alive(monkeypatch):
    passes = []
    monkeypatch.setattr(cpu_update, "together", lambda works: passes.extend(works) or works[0])
    monkeypatch.setenv("OARLOCK_KERNELS", "tuned")
    net = mx.gluon.nn.Dense(2, in_units=3)
    net.initialize(mx.init.Zero(), mx.cpu())
    view, trainer = net.weight.data().reshape(-1), mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1})
    with mx.autograd.record():
        net(mx.nd.ones((1, 3), mx.cpu())).backward()
    trainer.step(1)
    assert (len(passes), view.asnumpy().tolist()) == (2, [-1] * 6)


def test_a_second_process_loads_the_compiled_loop_from_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    program = (
        "import numpy as np; from oarlock_engine.optim.cpu_update import _loop\n"
        "loop, row = _loop(('t0 = x0 + s0',), ((0, 't0'),), 1, True), np.ones((2, 2), 'float32')\n"
        "loop(np.array([[0, 2]]), row[1], row[1], row[1], *row)\n"
        "print(len(loop.stats.cache_hits), row[0, 1])"
    )
    runs = [subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120) for _ in range(2)]
    assert runs == ["0 2.0\n", "1 2.0\n"]
