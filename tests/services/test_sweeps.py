"""Sweeps over a real store and dispatcher, on a cluster with no workers: jobs do what the test records."""

import contextlib
import io
import math
import subprocess
import sys
import zipfile

import pytest

import oarlock
from oarlock import _sweep_plan
from oarlock_jobs.spec.limits import Limits
from oarlock_jobs.training.reports import Failed, Stopped
from oarlock_proto.settings import settings_of, values_of
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.rpc.intake import ImpossibleJobError, Intake
from oarlock_services.rpc.translation import state_event
from oarlock_services.scheduling import failure_policy
from oarlock_services.scheduling.dispatcher import Dispatcher, WrongStateError
from oarlock_services.scheduling.failure_policy import AttemptHistory, NextState
from oarlock_services.store.database import UnknownJobError
from oarlock_services.store.users import Users
from oarlock_services.sweeps import search, space, trial_request
from oarlock_services.sweeps.sweeper import Sweeper
from tests.monitoring.service import EmptyCluster, open_store

SECRET = "hunter2-secret"


class GrowingCluster(EmptyCluster):
    def ask_for(self, workers):
        """They never come."""


def plan(vary, minimize="loss", maximize=None, stop_early=False, **counts):
    return _sweep_plan.plan(vary, None if maximize else minimize, maximize, stop_early, **counts)


def archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr(zipfile.ZipInfo("train.py"), "")
    return buffer.getvalue()


class Server:
    def __init__(self, folder):
        self.folder, self.limits = folder, Limits()
        self.start()

    def start(self):
        self.store, cluster = open_store(self.folder), GrowingCluster("cpu", limit=4, autoscales=True)
        self.dispatcher = Dispatcher(self.store, cluster, self.limits, Users(self.store))
        self.sweeper = Sweeper(self.store, self.dispatcher, self.limits)
        self.intake = Intake(self.store, self.dispatcher, cluster, self.limits)

    def close(self):
        self.dispatcher.close(0)
        self.store.close()

    def restart(self):
        self.close()
        self.start()

    def submit(self, vary, arguments=None, owner="", job=(), **options):
        script = pb.ScriptJob(script="train.py", arguments=arguments or [f"{{{name}}}" for name in vary])
        files = [pb.FileInfo(name="code.zip", size=len(archive()))]
        request = pb.JobRequest(script=script, workers=1, files=files, **dict(job))
        first = pb.SubmitJobRequest(sweep=pb.SweepRequest(job=request, plan=plan(vary, **options)))
        chunk = pb.SubmitJobRequest(chunk=pb.FileChunk(name="code.zip", data=archive()))
        self.id = self.intake.submit_sweep(iter([first, chunk]), owner).id
        return self.id

    def step(self):
        self.sweeper.step(self.id)
        return self.sweeper.sweeps.sweep(self.id)

    def waiting(self):
        self.step()
        return self.store.unfinished()

    def report(self, job, epoch=0, step=0, **roles):
        metrics = {role: [pb.Metric(name=n, value=v) for n, v in values.items()] for role, values in roles.items()}
        kind = {"epoch": pb.EpochResult(epoch=epoch, **metrics)} if epoch else {"progress": {"step": step, **metrics}}
        self.store.record(job.id, pb.Event(**kind))

    def end(self, job, loss=None, to=NextState(pb.JOB_STATE_SUCCEEDED)):  # noqa: B008
        if loss is not None:
            self.report(job, step=10**6, metrics={"loss": loss})
        with self.dispatcher._lock:
            self.dispatcher._move(job.id, to)

    def fail(self, job):
        self.end(job, -100, NextState(pb.JOB_STATE_FAILED, "It broke.", Failed("It broke.")))

    def run(self, loss, restarts=False):
        """To its end, one job at a time. `loss` is of a trial's values, and gives "fail" for a failure."""
        while (sweep := self.step()).state == pb.JOB_STATE_RUNNING:
            for job in self.store.unfinished()[:1]:
                self.fail(job) if (score := loss(**values_of(job))) == "fail" else self.end(job, score)
            if restarts:
                self.restart()
        return sweep

    def resume(self, job, **changes):
        self.sweeper.take_note(job)
        self.intake.resume(pb.ResumeJobRequest(job_id=job.id, **changes))


@pytest.fixture
def server(tmp_path):
    with contextlib.closing(Server(tmp_path)) as running:
        yield running


def states(sweep):
    return [pb.TrialState.Name(trial.state).rpartition("_")[2].lower() for trial in sweep.trials]


def test_lists_give_the_whole_grid_once_and_its_trials_link_one_upload(server):
    server.submit({"a": [1, 2, 3], "b": ["x", "y"]}, trials=50, job={"name": "grid"})
    first = server.waiting()
    assert len(first) == 4 and (first[0].name, first[0].sweep_id, first[0].trial) == ("grid a=1 b=x", server.id, 1)
    assert len({(server.store.files.of(job.id).inputs / "code.zip").stat().st_ino for job in first}) == 1
    sweep = server.run(lambda a, b: abs(a - 2) + (b == "x"))
    assert sorted(tuple(values_of(trial).values()) for trial in sweep.trials) == [
        (a, b) for a in (1, 2, 3) for b in "xy"
    ]
    assert (sweep.state, values_of(sweep.best), sweep.ended_trials) == (pb.JOB_STATE_SUCCEEDED, {"a": 2, "b": "y"}, 6)


def test_a_search_closes_in_and_is_the_same_whatever_the_restarts(server):
    def tried(restarts=False, **options):
        server.submit({"lr": oarlock.Range(1e-6, 1, log=True)}, parallel=1, **options)
        # Above a tenth, training diverges.
        sweep = server.run(lambda lr: abs(math.log10(lr) + 3) if lr < 0.1 else math.nan, restarts)
        return [values_of(trial)["lr"] for trial in sweep.trials]

    rates = tried(trials=30)
    assert all(1e-6 <= rate <= 1 for rate in rates) and len(set(rates)) == 30
    # A third would be, by chance.
    assert sum(1e-4 < rate < 1e-2 for rate in rates[10:]) > 10
    assert tried(trials=6) == tried(restarts=True, trials=6) != tried(trials=6, sweep_seed=1)


@pytest.mark.parametrize("vary", [{"n": oarlock.Range(1, 6, integer=True)}, {"n": list(range(7))}])
def test_no_point_is_tried_twice(server, vary):
    server.submit(vary, trials=6)
    assert len({values_of(trial)["n"] for trial in server.run(lambda n: n).trials}) == 6


def test_a_grid_needs_no_optuna():
    program = "import sys, oarlock_services.sweeps.search; sys.exit('optuna' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
    grid = space.completed(plan({"a": [1, 2]}), 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "optuna", None)
        assert search.next_values(grid, [])["a"].text == "1"


def test_failed_and_nan_trials_never_win(server):
    server.submit({"a": [1, 2, 3, 4, 5]}, maximize="loss")
    sweep = server.run(lambda a: {1: math.nan, 2: "fail", 3: -200, 4: math.inf, 5: None}[a])
    assert values_of(sweep.best) == {"a": 3} and sorted(states(sweep)) == ["failed"] * 4 + ["succeeded"]


def test_validation_comes_before_training_unless_the_figure_says_otherwise(server):
    for figure, best in (("loss", 2), ("validation:loss", 2), ("train:loss", 3)):
        server.submit({"a": [1, 2, 3]}, minimize=figure)
        for job, train, validation in zip(server.waiting(), (2, 3, 1), ({"loss": 9}, {"loss": 8}, {})):
            server.report(job, epoch=1, train={"loss": 0}, validation={"loss": 0} if validation else {})
            server.report(job, epoch=2, train={"loss": train}, validation=validation)
            server.end(job)
        assert server.step().best.number == best


@pytest.mark.parametrize("parallel", [1, 40])
def test_a_sweep_whose_trials_all_fail_gives_up(server, parallel):
    server.submit({"a": list(range(40))}, parallel=parallel)
    sweep = server.run(lambda a: "fail")
    assert sweep.state == pb.JOB_STATE_FAILED and states(sweep).count("failed") == 5
    assert sweep.detail == "It gave up after 5 of 40 trials had failed. Trial 1: It broke."
    assert not server.store.unfinished()


def test_a_slow_success_saves_a_sweep_from_quick_failures(server):
    server.submit({"a": list(range(9))}, parallel=9)
    slow, *others = server.waiting()
    server.store.record(slow.id, state_event(pb.JOB_STATE_RUNNING))
    for job in others[:5]:
        server.fail(job)
    assert [job.id for job in server.waiting()] == [slow.id] and server.step().state == pb.JOB_STATE_RUNNING
    server.end(slow, 9)
    assert states(server.run(lambda a: a)) == ["succeeded"] + ["failed"] * 5 + ["succeeded"] * 3


@pytest.mark.parametrize("vary", [{"a": [0, 1], "b": list(range(8))}, {"a": [*range(-7, 9)]}])
def test_one_bad_value_does_not_end_a_grid(server, vary):
    server.submit(vary, parallel=1)
    assert states(server.run(lambda a, **_: 1 if a > 0 else "fail")).count("succeeded") == 8


def test_a_figure_that_no_trial_reports_is_named_beside_those_that_they_do(server):
    server.submit({"a": list(range(9))}, minimize="los", parallel=1)
    sweep = server.run(lambda a: a)
    assert len(sweep.trials) == 2 and sweep.detail.endswith("It reported no figure 'los', only loss.")


@pytest.mark.parametrize("sign", [1, -1])
def test_a_poor_trial_is_stopped_though_no_two_report_the_same_steps(server, sign):
    server.submit({"a": list(range(6))}, maximize="loss" if sign < 0 else None, stop_early=True, parallel=6)
    *peers, good, poor, diverged = server.waiting()
    for number, job in enumerate(peers):
        for step in range(number + 1, 100, 7):
            server.report(job, step=step, metrics={"loss": sign * (100 - step + number)})
        server.end(job)
    server.restart()
    server.report(poor, step=12, metrics={"loss": sign * 500})
    assert len(server.waiting()) == 3
    server.report(diverged, step=10, metrics={"loss": 0})
    for job, loss in ((good, 60), (poor, 400), (diverged, math.nan)):
        server.report(job, step=33, metrics={"loss": sign * loss})
    assert [job.id for job in server.waiting()] == [good.id]
    assert states(server.step())[3:] == ["queued", "stopped", "stopped"]
    assert f"stopped it early: by step 33, its loss was {sign * 400}" in server.store.job(poor.id).detail
    server.resume(poor)
    server.step()
    assert states(server.step())[4] == "queued"


def test_a_trial_that_the_server_cut_off_is_tried_anew(server):
    server.submit({"a": [1, 2]}, parallel=1)
    (job,) = server.waiting()
    server.report(job, step=1, metrics={"loss": -5})
    history = AttemptHistory(has_started=True)
    server.end(job, to=failure_policy.decide(Stopped(), history, can_pause=False, losses=0, retries=3))
    server.restart()
    sweep = server.run(lambda a: a)
    assert states(sweep) == ["succeeded"] * 2 and (sweep.best.score, sweep.best.earlier_job_ids) == (1, [job.id])


@pytest.mark.parametrize("writes", range(1, 9))
def test_a_server_that_dies_at_any_write_makes_no_trial_twice_and_loses_none(server, writes):
    server.submit({"a": [1, 2, 3]}, parallel=2)
    left, add, write_all = iter(range(writes - 1)), server.store.add, server.store.write_all

    def dying(write):
        def written(*arguments, **options):
            result = write(*arguments, **options)
            if next(left, None) is None:
                raise SystemExit
            return result

        return written

    server.store.add, server.store.write_all = dying(add), dying(write_all)
    with pytest.raises(SystemExit):
        server.run(lambda a: a)
    server.restart()
    assert states(server.run(lambda a: a)) == ["succeeded"] * 3
    assert sorted(job.script.arguments[0] for _, job in server.store.page(None, 9)) == ["1", "2", "3"]


def test_trials_may_be_cancelled_resumed_and_deleted_by_hand(server):
    server.submit({"a": [1, 2, 3, 4]})
    cancelled, resumed, changed, deleted = server.waiting()
    server.dispatcher.cancel(cancelled.id)
    server.fail(resumed)
    server.resume(resumed)
    server.end(changed, 3)
    server.resume(changed, arguments=pb.Arguments(words=["other"]))
    server.report(changed, step=2 * 10**6, metrics={"loss": -1})
    server.end(deleted, 1)
    server.sweeper.take_note(deleted)
    server.dispatcher.delete(deleted.id)
    assert states(server.step()) == ["cancelled", "queued", "succeeded", "succeeded"]
    server.end(resumed, 2)
    sweep = server.step()
    assert [trial.score for trial in sweep.trials[1:]] == [2, 3, 1]
    assert (sweep.state, sweep.best.number, sweep.best.job_id) == (pb.JOB_STATE_SUCCEEDED, 4, "")
    with pytest.raises(WrongStateError, match=f"Job {changed.id} of sweep .* was resumed"):
        server.sweeper.delete(server.id, keep_jobs=False)
    server.sweeper.delete(server.id, keep_jobs=True)
    assert len(server.store.page(None, 9)) == 3


def test_cancelling_keeps_the_best_so_far_and_deleting_leaves_nothing(server):
    server.submit({"a": list(range(9))}, parallel=2)
    server.end(server.waiting()[0], 1)
    server.step()
    with pytest.raises(WrongStateError, match="Cancel it first"):
        server.sweeper.delete(server.id, keep_jobs=False)
    server.sweeper.cancel(server.id)
    sweep = server.step()
    assert (sweep.state, sweep.best.number) == (pb.JOB_STATE_CANCELLED, 1)
    assert states(sweep) == ["succeeded", "cancelled", "cancelled"]
    server.sweeper.delete(server.id, keep_jobs=False)
    assert not server.store.page(None, 9) and not [*server.folder.glob("jobs/*"), *server.folder.glob("sweeps/*")]
    with pytest.raises(UnknownJobError, match="There is no sweep"):
        server.step()


def test_trials_are_their_owners_jobs_and_wait_while_there_is_no_such_user(server):
    server.dispatcher.users.add(pb.User(name="ada", max_workers=2))
    server.submit({"a": [1, 2, 3]}, owner="ada")
    first, second = server.waiting()
    assert first.owner == second.owner == "ada"
    server.dispatcher.users.remove("ada")
    server.end(first, 1)
    assert len(server.waiting()) == 1 and "ada may no longer submit" in server.step().detail
    server.dispatcher.users.add(pb.User(name="ada"))
    assert len(server.waiting()) == 2 and not server.step().detail


def test_the_values_of_variables_reach_the_trials_and_no_record(server):
    server.submit({"key": [f"a{SECRET}", "b"]}, ["{key}", SECRET], job={"environment": {"KEY": SECRET}})
    job = server.waiting()[0]
    assert server.store.request(job.id).script.arguments == [f"a{SECRET}", SECRET]
    sweep = server.run(lambda key: len(key))
    assert states(sweep) == ["succeeded"] * 2 and values_of(sweep.trials[0]) == {"key": "a$KEY"}
    assert SECRET not in f"{sweep} {server.store.page(None, 9)}"


def test_a_request_id_makes_one_sweep(server):
    same = {"job": {"request_id": "once"}}
    assert server.submit({"a": [1, 2]}, **same) == server.submit({"a": [1, 2]}, **same)
    with pytest.raises(ImpossibleJobError, match=r"belongs to sweep .* in its plan"):
        server.submit({"a": [1, 3]}, **same)


def test_only_placeholders_are_replaced():
    words = ["--lr={lr}", '{"a": {lr}}', "{{lr}}", "{} {0} {epoch:04d} {", "", "{switch}", "{text}"]
    values = {name: pb.Value(text=text) for name, text in {"lr": "1e-3", "switch": "", "text": r"{lr} \1"}.items()}
    filled = trial_request.with_values(pb.JobRequest(script={"arguments": words}), values).script.arguments
    assert filled == ["--lr=1e-3", '{"a": 1e-3}', "{lr}", "{} {0} {epoch:04d} {", "", r"{lr} \1"]


def test_a_model_jobs_values_go_where_they_take_effect():
    vary = {"learning_rate": [0.5], "wd": [0.1], "lr_scheduler.step": [[1, 2]], "seed": [7], "optimizer": ["adam"]}
    template = pb.JobRequest(model={"optimizer": {"lr_scheduler": {"name": "multifactorscheduler"}}})
    model = trial_request.with_values(template, space.point(plan(vary), 0)).model
    settings = settings_of(pb.Job(model=model))
    assert (settings["optimizer"], settings["optimizer_params"], settings["seed"]) == ("adam", {"wd": 0.1}, 7)
    assert settings["lr_scheduler_params"] == {"base_lr": 0.5, "step": [1, 2]}


@pytest.mark.parametrize(
    ("vary", "options", "complaint"),
    [
        ({"lr": [1]}, {"arguments": ["{lr}", "{wd}"]}, r"have \{wd\}, but the sweep varies only lr.*\{\{wd\}\}"),
        ({"lr": [1]}, {"arguments": ["{{lr}}"]}, "lr is varied, but used nowhere"),
        ({"lr": [1]}, {"job": {"environment": {"LR": "{lr}"}}}, "LR cannot be varied"),
        ({"lr": [1, 1]}, {}, "same value twice"),
        ({"lr": ["\0"]}, {}, "NUL"),
        ({"l r": [1]}, {}, "cannot be varied"),
        ({}, {}, "from 1 to 32 names"),
        ({"lr": oarlock.Range(1, 1)}, {}, "to a higher one"),
        ({"lr": oarlock.Range(0, math.nan)}, {}, "to a higher one"),
        ({"lr": oarlock.Range(0, 1, log=True)}, {}, "start above 0"),
        ({"lr": oarlock.Range(0, 1.5, integer=True)}, {}, "whole numbers"),
        ({name: list(range(99)) for name in "abcdefghijk"}, {}, "at most 1000 trials"),
    ],
)
def test_a_wrong_sweep_is_refused(server, vary, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        server.submit(vary, **options)
    assert not server.sweeper.sweeps.page(None, 1)
