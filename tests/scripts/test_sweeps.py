"""Sweeps on a standing server. tests/services/test_sweeps.py steps through what they decide."""

import json
import shlex

import pytest
from click.testing import CliRunner

import oarlock
import oarlock_mx as mx
from oarlock._cli import main
from tests.scripts.test_team import command
from tests.support import jobs
from tests.support.manual import samples
from tests.support.ray_cluster import eventually, served_client

TRAIN = """
import pathlib, sys, time
import oarlock
pathlib.Path("arguments.txt").write_text(" ".join(sys.argv[1:]))
rate = float(sys.argv[2])
for step in range(1, 11):
    oarlock.report(step=step, loss=abs(rate - 0.3) + 1 / step)
    print("score:", rate)
    time.sleep(600 * (rate > 5 and step == 5))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served_client(tmp_path_factory.mktemp("state"), "--workers=2", "--device=cpu") as client:
        yield client


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    return tmp_path


def test_the_command_finds_the_best_and_a_later_shell_finds_the_sweep(server, folder):
    line = "sweep --json --output best --vary lr=0.1,3e-1,0.9 --minimize loss train.py --lr {lr}"
    done = command(server, *line.split(), cwd=folder)
    assert done.returncode == 0, done.stderr
    sweep = json.loads(done.stdout)
    assert [trial["values"] for trial in sweep["trials"]] == [{"lr": 0.1}, {"lr": 0.3}, {"lr": 0.9}]
    assert sweep["best"] == sweep["trials"][1] and sweep["best"]["score"] == pytest.approx(0.1)
    assert (folder / "best/arguments.txt").read_text() == "--lr 3e-1"
    best = server.job(sweep["best"]["job"]).status()
    assert (best.sweep, best.values, best.name) == (sweep["id"], {"lr": 0.3}, "lr=3e-1")
    assert "loss 0.1 with lr=3e-1" in command(server, "sweeps").stdout
    assert f"Best: trial 2, job {best.id}" in command(server, "sweeps", "status", sweep["id"][:5]).stdout
    assert json.loads(command(server, "sweeps", "--json", "watch", sweep["id"]).stdout) == sweep
    assert command(server, "sweeps", "delete", sweep["id"]).returncode == 0
    assert server.sweeps() == server.jobs() == []


def test_a_poor_trial_is_stopped_and_its_job_says_why(server, folder):
    options = {"metrics": {"score": r"score: (\S+)"}, "code_dir": folder, "stop_early": True}
    vary = {"lr": [1, 2, 3, 9]}
    ended = server.sweep(folder / "train.py", ["--lr", "{lr}"], vary=vary, minimize="score", **options).wait(200)
    poor = ended.trials[3]
    assert (ended.best.values, poor.state, poor.job.status().state) == ({"lr": 1}, "stopped", "cancelled")
    assert "its score was 9, and the median of 3 other trials 2." in poor.job.status().detail


def test_only_its_owner_changes_a_sweep(server, folder):
    tokens = {name: server.add_user(name, read_only=name == "eye") for name in ("ada", "bob", "eye")}
    line = shlex.split("sweep --detach --parallel 1 --vary lr=6..9:log --maximize loss train.py --lr {lr}")
    assert "read-only" in command(server, *line, cwd=folder, token=tokens["eye"]).stderr
    sweep = server.find_sweep(command(server, *line, cwd=folder, token=tokens["ada"]).stdout.strip())
    eventually(lambda: any(trial.score for trial in sweep.status().trials), 120)
    with oarlock.connect(server.address, tokens["bob"]) as bob:
        for change in (bob.find_sweep(sweep.id).cancel, bob.find_sweep(sweep.id).delete):
            with pytest.raises(oarlock.JobRefused, match="belongs to ada"):
                change()
    with pytest.raises(TimeoutError, match="0 of its 20 trials"):
        sweep.wait(0)
    assert command(server, "sweeps", "cancel", sweep.id, token=tokens["ada"]).stdout.startswith("Cancelled")
    (trial,) = sweep.status().trials
    assert (trial.job.status().owner, trial.job.status().detail) == ("ada", "Its sweep was cancelled.")
    with pytest.raises(oarlock.JobCancelled):
        sweep.wait()


def test_the_manuals_sweep_gives_the_model_that_a_job_with_its_best_values_does(server):
    x, y = jobs.rows(200)
    page = {"client": server, "net": jobs.classifier(), "x": x, "y": y}
    exec(samples("sweeps.md")[0].replace("trials=20", "trials=2"), page)
    values = page["best"].values
    alone = server.submit(
        page["net"],
        **page["common"],
        batch_size=values["batch_size"],
        optimizer=values["optimizer"],
        optimizer_params={"learning_rate": values["learning_rate"]},
    ).wait(200, progress=False)
    jobs.assert_same_training(page["best"].job.wait(progress=False), alone)
    assert page["best"].score == alone.metrics["validation"]["accuracy"]


def test_a_model_sweep_that_cannot_work_is_refused(server):
    def own_schedule():
        class Flat(mx.lr_scheduler.LRScheduler):
            def __call__(self, num_update):
                return 0.1

        return {"optimizer_params": {"lr_scheduler": Flat()}}

    for vary, options, complaint in (
        ({"lr": [0.1]}, {}, "With lr=0.1: .*lr"),
        ({"epochs": [1, 0]}, {}, "With epochs=0: epochs must be"),
        ({"batch_size": oarlock.Range(4, 8)}, {}, "batch_size takes only whole numbers"),
        ({"optimizer": ["sgd", "adam"]}, {"optimizer_params": {"momentum": 0.9}}, "With optimizer=adam: .*momentum"),
        ({"learning_rate": [0.1]}, own_schedule(), "no built-in lr_scheduler"),
        ({"seed": [1]}, {"maximize": "loss"}, "the job reports only accuracy"),
        ({"seed": [1]}, {"maximize": "validation:accuracy"}, "no validation data"),
        ({"seed": 1}, {}, "must be a list of values"),
        ({"seed": [1]}, {"minimize": "accuracy"}, "either minimize or maximize"),
    ):
        common = {"train": jobs.rows(), "batch_size": 8, "metrics": ["accuracy"], "maximize": "accuracy"}
        with pytest.raises(oarlock.JobRefused, match=complaint):
            server.sweep(jobs.classifier(), vary=vary, **common | options)


@pytest.mark.parametrize(
    ("vary", "complaint"),
    [("lr", "has no values"), ("lr=2..6", "lr=2..6:int for whole numbers"), ("lr=1..2:exp", "not with :exp")],
)
def test_a_wrong_vary_is_refused_before_any_server_is_asked(vary, complaint):
    done = CliRunner().invoke(main, ["sweep", "--vary", vary, "--minimize", "loss", "train.py"])
    assert done.exit_code == 2 and complaint in done.output
