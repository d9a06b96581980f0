"""Going on from saved optimizer states equals not stopping."""

import collections
import io
import itertools
import json
import random
import shutil
import types
from pathlib import Path

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_jobs.shipping import moved_names
from oarlock_mx._snapshots import Restorer
from oarlock_mx.lr_scheduler import CosineScheduler, FactorScheduler, LRScheduler, MultiFactorScheduler, PolyScheduler
from oarlock_mx.optimizer import _states
from tests.api import saved_by_version_1 as version_1
from tests.api.test_module import batch_of, params_of, ready
from tests.api.test_optimizer import BUILT_IN
from tests.support import jobs
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:The parameters are already set", "ignore:The optimizer's rescale_grad")


class Plateau(LRScheduler):
    """Lowers the rate of the schedules that it wraps, once."""

    def __init__(self):
        super().__init__()
        self.parts, self.seen = [FactorScheduler(5, 0.9, base_lr=0.2)], collections.deque(maxlen=2)

    def __call__(self, num_update):
        if num_update == 2 and 2 not in self.seen:
            self.parts[0].base_lr *= 0.1
        self.seen.append(num_update)
        return self.parts[0](num_update)


Averages = collections.namedtuple("Averages", ["mean", "notes"])


class Counting(mx.optimizer.Optimizer):
    def __init__(self, **options):
        super().__init__(**options)
        self.calls = collections.Counter()
        self.generators = np.random.RandomState(0), np.random.default_rng(0), random.Random(0)

    def create_state(self, index, weight):
        return Averages(weight.zeros_like(), types.SimpleNamespace(scale=1.0))

    def update(self, index, weight, grad, state):
        self._update_count(index)
        self.calls[index] += 1
        state.notes.scale *= sum(each.random() for each in self.generators) / 3
        state.mean[:] += (grad - state.mean) / self.calls[index]
        weight -= self._get_lr(index) * state.notes.scale * state.mean


class Wrapping(mx.optimizer.Optimizer):
    def __init__(self, **options):
        super().__init__()
        self.inner = mx.optimizer.Nadam(**options)

    def create_state(self, index, weight):
        return self.inner.create_state(index, weight)

    def update(self, index, weight, grad, state):
        self.inner.update(index, weight, grad, state)


OPTIMIZERS = {name: getattr(mx.optimizer, name) for name in BUILT_IN} | {
    "momentum": lambda **options: mx.optimizer.SGD(momentum=0.9, **options),
    "corrected LARS": lambda **options: mx.optimizer.LARS(momentum=0.9, **options),
    "summing LBSGD": lambda **options: mx.optimizer.LBSGD(batch_scale=2, updates_per_epoch=2, **options),
    "counting": Counting,
    "wrapping": Wrapping,
}
SCHEDULES = {
    "none": lambda: None,
    "factor": lambda: FactorScheduler(2, 0.5),
    "multi": lambda: MultiFactorScheduler([2, 5], 0.5, warmup_steps=2),
    "poly": lambda: PolyScheduler(5, final_lr=0.01),
    "cosine": lambda: CosineScheduler(8, base_lr=0.2, warmup_steps=4),
    "plateau": Plateau,
}


class OnModule:
    def __init__(self, optimizer, folder=None, dtype="float32"):
        if folder:
            self.module = mx.mod.Module.load(str(folder / "net"), 1, True, context=mx.current_context())
            self.module.bind([("data", (8, 4))], [("softmax_label", (8,))])
        else:
            layer = mx.sym.FullyConnected(mx.sym.var("data").astype(dtype), num_hidden=3, name="layer")
            self.module = ready(mx.sym.SoftmaxOutput(layer, name="softmax"))
        self.module.init_optimizer(optimizer=optimizer)

    def step(self):
        self.module.forward_backward(batch_of(8))
        self.module.update()
        return params_of(self.module)

    def save(self, folder):
        self.module.save_checkpoint(str(folder / "net"), 1, save_optimizer_states=True)


class OnTrainer:
    def __init__(self, optimizer, folder=None):
        self.weight = mx.gluon.Parameter("weight", shape=(2,))
        self.weight.initialize()
        self.weight.set_data(mx.nd.load(str(folder / "weight"))[0] if folder else mx.nd.array([1, -2]))
        self.trainer = mx.gluon.Trainer([self.weight], optimizer)
        if folder:
            self.trainer.load_states(folder / "states")

    def step(self):
        with mx.autograd.record():
            loss = self.weight.data().sin()
        loss.backward()
        self.trainer.step(2)
        return self.weight.data().asnumpy()

    def save(self, folder):
        mx.nd.save(str(folder / "weight"), self.weight.data())
        self.trainer.save_states(folder / "states")


class OnStore:
    def __init__(self, optimizer, folder=None):
        self.weight = mx.nd.load(str(folder / "weight"))[0] if folder else mx.nd.array([1, -2])
        self.store = mx.kv.create()
        self.store.init("weight", self.weight)
        self.store.set_optimizer(optimizer)
        if folder:
            self.store.load_optimizer_states(folder / "states")

    def step(self):
        self.store.pushpull("weight", self.weight.cos(), self.weight)
        return self.weight.asnumpy()

    def save(self, folder):
        mx.nd.save(str(folder / "weight"), self.weight)
        self.store.save_optimizer_states(folder / "states")


def steps(run, count):
    # SGLD's noise comes from the program's generator, which is no state of the optimizer's.
    mx.random.seed(0)
    return [run.step() for _ in range(count)]


def assert_goes_on(driver, make, folder, **options):
    run = driver(make(), **options)
    steps(run, 3)
    run.save(folder)
    assert_close(steps(driver(make(), folder), 4), steps(run, 4), 0)


@pytest.mark.parametrize("driver", [OnModule, OnTrainer, OnStore])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_for_every_optimizer_and_schedule(name, driver, tmp_path):
    for schedule in SCHEDULES.values():
        assert_goes_on(driver, lambda s=schedule: OPTIMIZERS[name](learning_rate=0.1, lr_scheduler=s()), tmp_path)


def test_a_float16_module_keeps_what_its_file_of_weights_rounds(tmp_path, ctx):
    assert_goes_on(OnModule, lambda: mx.optimizer.Adam(learning_rate=1e-4), tmp_path, dtype="float16")


@pytest.mark.parametrize("name", ["factor", "multi", "poly", "cosine"])
def test_one_schedule_may_serve_every_run(name, tmp_path):
    schedule = SCHEDULES[name]()
    unbroken = steps(OnModule(mx.optimizer.Adam(0.1, lr_scheduler=schedule)), 7)
    steps(first := OnModule(mx.optimizer.Adam(0.1, lr_scheduler=schedule)), 3)
    first.save(tmp_path)
    assert_close(steps(OnModule(mx.optimizer.Adam(0.1, lr_scheduler=schedule), tmp_path), 4), unbroken[3:], 0)


@pytest.mark.parametrize(("given", "expected"), [(0.1, 0.05), (0.02, 0.02)])
def test_a_rate_that_the_run_lowered_comes_back_unless_the_program_now_gives_another(given, expected, tmp_path):
    steps(first := OnModule(optimizer := mx.optimizer.Adam(0.1)), 3)
    optimizer.set_learning_rate(0.05)
    first.save(tmp_path)
    OnModule(resumed := mx.optimizer.Adam(given), tmp_path)
    assert (resumed.learning_rate, resumed.num_update) == (expected, 3)


def test_a_schedule_that_was_shifted_to_the_checkpoint_counts_from_there(tmp_path, caplog):
    def adam(rate, drops):
        return mx.optimizer.Adam(rate, lr_scheduler=MultiFactorScheduler(drops, 0.5))

    steps(run := OnModule(adam(0.1, [2, 5])), 3)
    run.save(tmp_path)
    assert_close(steps(OnModule(adam(0.05, [2]), tmp_path), 4), steps(run, 4), 0)
    assert "saved at update 3" in caplog.text


def test_going_back_to_saved_states_keeps_a_rate_that_was_lowered_since(tmp_path):
    steps(run := OnModule(optimizer := mx.optimizer.Adam(0.1, lr_scheduler=FactorScheduler(100))), 2)
    run.save(tmp_path)
    steps(run, 2)
    optimizer.lr_scheduler.base_lr = 0.03
    run.module.load_optimizer_states(tmp_path / "net-0001.states")
    assert (optimizer.learning_rate, optimizer.num_update) == (0.03, 2)


def test_what_cannot_come_back_is_named(tmp_path):
    def optimizer():
        schedule = FactorScheduler(2)
        schedule.turns = itertools.cycle([1, 2])
        return mx.optimizer.SGD(lr_scheduler=schedule)

    OnTrainer(optimizer()).save(tmp_path)
    with pytest.warns(UserWarning, match=r"FactorScheduler\.turns starts afresh"):
        OnTrainer(optimizer(), tmp_path)


def test_fit_for_two_epochs_and_two_more_is_fit_for_four(tmp_path):
    def fit(module, begin, end):
        mx.random.seed(0)
        options = {"optimizer": "adam", "optimizer_params": {"lr_scheduler": CosineScheduler(12, 0.1)}}
        module.fit(mx.io.NDArrayIter(*jobs.rows(), batch_size=8), begin_epoch=begin, num_epoch=end, **options)
        return module

    fit(mx.mod.Module(jobs.classifier()), 0, 2).save_checkpoint(str(tmp_path / "net"), 2, save_optimizer_states=True)
    resumed = fit(mx.mod.Module.load(str(tmp_path / "net"), 2, load_optimizer_states=True), 2, 4)
    assert_close(params_of(resumed), params_of(fit(mx.mod.Module(jobs.classifier()), 0, 4)), 0)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("version-1")
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/optimizers-v1.zip", folder)
    return folder, json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("name", version_1.SCHEDULES)
def test_version_1_states_go_on_as_their_release_did(stored, name):
    folder, expected = stored
    updater = mx.optimizer.get_updater(version_1.adam(name))
    version_1.updated(updater, [3, 4])
    updater.set_states((folder / f"{name}.states").read_bytes())
    assert_close(version_1.updated(updater, expected[name]["start"]), expected[name]["end"], 1e-6)


def test_a_modules_version_1_states_go_on_as_their_release_did(stored):
    module = mx.mod.Module.load(str(stored[0] / "module"), 1, load_optimizer_states=True)
    assert_close(version_1.fitted(module), stored[1]["module"], 1e-5)


@pytest.mark.parametrize("name", version_1.SCHEDULES)
def test_a_stored_jobs_optimizer_has_the_rates_that_it_had(stored, name):
    folder, job = stored[0], stored[1][name]

    def described():
        schedule = mx.lr_scheduler._create(job["schedule"])
        return mx.optimizer.create(job["optimizer"], lr_scheduler=schedule)

    def pickled():
        return moved_names.load(io.BytesIO((folder / f"{name}.pickle").read_bytes()))

    saved = _states.from_bytes((folder / f"{name}.snapshot").read_bytes())
    for make in (described, pickled):
        for optimizer in (make(), Restorer(mx.cpu()).restore(make(), saved)):
            assert version_1.later_rates(optimizer) == pytest.approx(job["rates"], rel=1e-12)
