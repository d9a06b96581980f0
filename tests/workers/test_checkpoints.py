"""A job that stops and goes on from its checkpoint ends as one that never stopped."""

import collections
import enum
import functools
import itertools
import random
import types

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_jobs.shipping.snapshots import JobRestorer, JobSnapshots
from oarlock_mx.optimizer import _states
from tests.support import jobs
from tests.support.compare import assert_close
from tests.support.training import fit


class Drifting(mx.optimizer.Optimizer):
    """It keeps state in an object of its own, and in itself."""

    def create_state(self, index, weight):
        return types.SimpleNamespace(mean=mx.nd.zeros_like(weight), steps=0)

    def update(self, index, weight, grad, state):
        self._update_count(index)
        self.calls = getattr(self, "calls", 0) + 1
        state.steps += 1
        state.mean = 0.5 * state.mean + grad * self.rescale_grad
        weight -= self._get_lr(index) * state.mean / (state.steps + self.calls)


class Decaying(mx.lr_scheduler.LRScheduler):
    done = 0

    def __call__(self, num_update):
        while self.done < num_update:
            self.done, self.base_lr = self.done + 1, self.base_lr * 0.9
        return self.base_lr


VARIANTS = {
    "adam": dict,
    "momentum": lambda: {"optimizer": "sgd", "optimizer_params": {"momentum": 0.9}},
    "plain sgd": lambda: {"optimizer": "sgd", "optimizer_params": None},
    "nadam": lambda: {"optimizer": "nadam", "optimizer_params": None},
    "the user's": lambda: {"optimizer": Drifting(lr_scheduler=Decaying(0.1)), "optimizer_params": None},
    "float16": lambda: {"dtype": "float16"},
}


def run(variant=dict, **changes):
    symbol, settings = jobs.recoverable_job(epochs=2)
    return fit(symbol, **settings | {"shuffle": True} | variant() | changes)


def assert_same(result, expected):
    assert_close(result.params, expected.params, 0)
    for field in ("train", "validation", "loss_scale", "skipped_steps"):
        assert getattr(result, field) == getattr(expected, field)


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_pausing_again_and_again_changes_nothing(variant, tmp_path):
    start = None
    for step in range(2, 15, 2):
        assert run(variant, start=start, keep=tmp_path / str(step), pause_after_first=True).step == step
        start = tmp_path / str(step)
    assert_same(run(variant, start=start), run(variant))


def test_taking_checkpoints_changes_nothing():
    assert_same(run(checkpoint_every=1), run())


def test_a_finished_job_goes_on_for_more_epochs(tmp_path):
    run(epochs=1, keep=tmp_path / "first")
    assert_same(run(start=tmp_path / "first"), run())


def test_weights_that_the_model_file_rounds_are_kept_whole(tmp_path):
    net = mx.sym.FullyConnected(mx.sym.var("data", dtype="float16"), num_hidden=3, name="layer")
    job = (mx.sym.SoftmaxOutput(net, name="softmax"), jobs.rows(), 8)
    assert fit(*job, keep=tmp_path / "first").params["layer_weight"].dtype == np.float16
    assert_close(fit(*job, epochs=9, start=tmp_path / "first").params, fit(*job, epochs=9).params, 0)


def test_a_checkpoint_that_cannot_serve_is_refused_by_its_cause(tmp_path):
    run(epochs=1, keep=tmp_path / "first")
    with pytest.raises(ValueError, match="had 110 rows at the checkpoint and has 50 now"):
        run(start=tmp_path / "first", train=jobs.rows(50))
    state = tmp_path / "first/model.state"
    whole = state.read_bytes()
    state.write_bytes(_states.to_bytes(_states.from_bytes(whole) | {"version": 99}))
    with pytest.raises(mx.MXNetError, match="format 99, from a newer Oarlock"):
        run(start=tmp_path / "first")
    state.write_bytes(whole[:-9])
    with pytest.raises(mx.MXNetError, match=r"model\.state is damaged"):
        run(start=tmp_path / "first")


class Meter:
    def __init__(self):
        self.counts = collections.defaultdict(list)
        self.window = collections.deque(maxlen=2)
        self.score = abs


def through_a_file(value):
    return _states.from_bytes(_states.to_bytes(JobSnapshots().take(value, "meter")))


def restore(fresh, saved, context):
    return JobRestorer(context).restore(fresh, saved)


def test_a_snapshot_keeps_containers_dtypes_and_functions():
    used = Meter()
    used.counts[1, "a"].append(np.float32(0.1))
    used.window.extend([np.array(True), np.zeros((0, 2), np.uint16)])
    used.seen, used.itself = {2**70, float("inf")}, None
    fresh = restore(Meter(), through_a_file(used), mx.cpu())
    assert repr(vars(fresh) | {"seen": sorted(fresh.seen)}) == repr(vars(used) | {"seen": sorted(used.seen)})


@pytest.mark.parametrize("kind", [enum.Enum, enum.IntEnum, enum.StrEnum, enum.Flag])
def test_a_member_of_an_enum_is_replaced_and_not_changed(kind):
    phase = kind("Phase", ["WARMING", "DECAYING"], module=__name__)
    used, fresh = Meter(), Meter()
    used.phase, fresh.phase = phase.DECAYING, phase.WARMING
    assert restore(fresh, through_a_file(used), mx.cpu()).phase is phase.DECAYING
    assert phase.WARMING.name == "WARMING"


def test_objects_that_were_made_late_come_back():
    used = Meter()
    used.late, used.tally, used.ticks = Meter(), collections.Counter("aab"), itertools.count(5)
    used.late.window.append(3)
    fresh = restore(Meter(), through_a_file(used), mx.cpu())
    assert (repr(fresh.late.window), repr(fresh.tally), next(fresh.ticks)) == (
        repr(used.late.window),
        repr(used.tally),
        5,
    )


def test_what_cannot_be_saved_is_named():
    used, snapshots = Meter(), JobSnapshots()
    used.steps = (step for step in range(3))
    saved = snapshots.take(used, "meter")
    assert snapshots.lacking == ["meter.steps (a generator)"]
    with pytest.warns(UserWarning, match=r"Meter\.steps starts afresh: it held a generator"):
        assert not hasattr(restore(Meter(), saved, mx.cpu()), "steps")


def stateful_job():
    """All that it holds is new at each call, as on a new worker."""
    shared, calls = np.random.default_rng(1), 0

    class Drift(mx.operator.CustomOp):
        made = 0

        def __init__(self):
            self.count, self.shared, self.own = 0, shared, random.Random(2)

        def forward(self, is_train, req, in_data, out_data, aux):
            nonlocal calls
            self.count, calls, Drift.made = self.count + 1, calls + 1, Drift.made + 2
            self.gain = 1 + np.sin(self.count + calls + Drift.made + self.shared.random() + self.own.random()) / 4
            self.assign(out_data[0], req[0], in_data[0] * self.gain)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * self.gain)

    @mx.operator.register("drift")
    class DriftProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Drift()

    class Jitter(mx.lr_scheduler.LRScheduler):
        rng = None

        def __call__(self, step):
            self.rng = self.rng or np.random.RandomState(3)
            return self.rng.uniform(0.05, 0.1)

    class Sampled(mx.metric.EvalMetric):
        def __init__(self):
            super().__init__("sampled")
            self.rng = np.random.default_rng(4)

        def update(self, labels, preds):
            self.sum_metric, self.num_inst = self.sum_metric + self.rng.random(), self.num_inst + 1

    net = jobs.classifier(lambda hidden: mx.sym.Custom(mx.sym.Custom(hidden, op_type="drift"), op_type="drift"))
    options = {"optimizer_params": {"lr_scheduler": Jitter()}, "metrics": Sampled(), "validation": jobs.rows(10)}
    return functools.partial(fit, net, jobs.rows(21), 8, shards=2, epochs=3, **options)


def test_generators_and_counters_in_users_code_go_on_as_if_nothing_had_stopped(tmp_path):
    start = None
    for step in range(2, 9, 2):
        stateful_job()(start=start, keep=tmp_path / str(step), pause_after_first=True)
        start = tmp_path / str(step)
    resumed, unbroken = stateful_job()(start=start), stateful_job()()
    assert_close([resumed.params, resumed.validation], [unbroken.params, unbroken.validation], 0)
