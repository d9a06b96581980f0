"""A job's life, seen from the client."""

import ctypes
import itertools
import json
import os
import re
import sys
import time

import numpy as np
import pytest

import oarlock
import oarlock_mx as mx
from tests.support import jobs
from tests.support.compare import assert_close
from tests.support.custom_operators import passing_through
from tests.support.ray_cluster import eventually


def test_a_job_reports_its_story_and_leaves_a_model(client, tmp_path, capfd):
    def speak(phase, call, data):
        if (phase, call) == ("forward", 1):
            assert np.int is int
            print("héllo from Python")
            os.write(2, b"and from compiled code")

    job = client.submit(
        jobs.classifier(passing_through(speak)),
        train=jobs.rows(200),
        validation=jobs.rows(50, seed=1),
        batch_size=20,
        epochs=3,
        workers=2,
        optimizer_params={"learning_rate": 1.0},
        metrics=["accuracy"],
        name="[bold]story",
    )
    result = job.wait()
    assert "epoch 3" in capfd.readouterr().err
    assert result.metrics["validation"]["accuracy"] > 0.9
    assert [epoch.epoch for epoch in result.history] == [1, 2, 3]

    status = client.job(job.id).status()
    assert (status.name, status.state, status.shards, status.progress.step) == ("[bold]story", "succeeded", 2, 30)
    assert status.submitted_at <= status.started_at <= status.ended_at
    assert status.kernels["FullyConnected"] == {"tiled": 1}
    assert job.cancel() == status
    lines = {(line.worker, line.text.removeprefix("and from compiled code")) for line in job.logs()}
    assert lines == set(itertools.product((0, 1), ("héllo from Python", "")))

    *model, events = job.download(tmp_path / "new")
    assert [path.name for path in model] == ["model-0003.params", "model-symbol.json"]
    assert events.parent == tmp_path / "new/tensorboard-bold-story"
    saved = mx.model.load_checkpoint(str(tmp_path / "new/model"), 3)[1]
    assert_close({name: array.asnumpy() for name, array in saved.items()}, result.params, 0)
    with pytest.raises(oarlock.JobNotFound):
        client.job("missing")


def on_second_worker(wanted_phase, act):
    """A job whose operator calls `act` at step 2, on the worker that has the positive rows."""

    def visit(phase, call, data):
        if (phase, call) == (wanted_phase, 2) and data[0, 0] > 0:
            act()

    trap = passing_through(visit)(
        mx.sym.Variable("data") * mx.sym.var("gain", shape=(1, 1), init=mx.init.One()), name="trap"
    )
    data = np.tile([[-1.0], [1.0]], (10, 1))
    return {"symbol": mx.sym.MakeLoss(trap), "train": data, "batch_size": 2, "workers": 2, "shuffle": False}


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_an_exception_fails_the_job_with_node_worker_and_traceback(phase, client):
    def run_out_of_memory():
        raise MemoryError("too many boxes")

    with pytest.raises(
        oarlock.JobFailed, match=f"Worker 1 on .* step 2: .* 'trap' failed in {phase}.*MemoryError"
    ) as failure:
        jobs.train(client, **on_second_worker(phase, run_out_of_memory))
    assert (failure.value.worker, client.jobs()[0].status().restarts) == (1, 0)
    assert "in run_out_of_memory" in failure.value.traceback


def test_a_crash_fails_the_job_and_its_stack_comes_along(client):
    def read_from_nowhere():
        ctypes.string_at(0)

    with pytest.raises(oarlock.JobFailed, match=r"Worker 1 on .* died") as failure:
        jobs.train(client, **on_second_worker("forward", read_from_nowhere))
    assert "read_from_nowhere" in failure.value.traceback
    assert client.jobs()[0].status().restarts == 0


def test_an_exit_fails_the_job(client):
    with pytest.raises(oarlock.JobFailed, match="step 2: SystemExit: 0"):
        jobs.train(client, **on_second_worker("forward", lambda: sys.exit(0)))


def test_cancel_works_in_every_state_and_frees_the_workers(client):
    endless = {
        "symbol": jobs.classifier(passing_through(lambda *_: time.sleep(600))),
        "train": jobs.rows(),
        "batch_size": 8,
    }
    running = client.submit(**endless, workers=1)
    eventually(lambda: running.status().state == "running")
    with pytest.raises(TimeoutError, match="still running"):
        running.wait(timeout=0.2, progress=False)
    queued = client.submit(**endless, workers=4)
    assert queued.status().detail == "Needs 4 workers, and 3 are free."
    assert queued.cancel().state == "cancelled"
    starting = client.submit(**endless, workers=2)
    eventually(lambda: starting.status().state != "queued")
    assert [job.cancel().state for job in (starting, running)] == ["cancelled"] * 2
    with pytest.raises(oarlock.JobCancelled):
        running.wait(progress=False)
    assert jobs.train(client, jobs.classifier(), workers=4).params["layer_bias"].any()


def test_a_flood_of_output_is_capped_and_the_log_says_so(client):
    def flood(phase, call, data):
        sys.stdout.write(("x" * 999 + "\n") * 20_000 + f"the end of {phase}\n")

    job = client.submit(jobs.classifier(passing_through(flood)), train=jobs.rows(), batch_size=8, workers=1)
    job.wait(progress=False)
    lines = [line.text for line in job.logs()]
    assert len(lines) < 35_000
    assert [line[:16] for line in lines if line.startswith("[The")] == ["[The log is cut "]
    assert lines[-1] == "the end of backward"


def test_a_job_whose_state_cannot_be_saved_keeps_its_workers_and_a_resume_says_what_it_lacks(client):
    class Stepping(mx.metric.EvalMetric):
        steps = None

        def update(self, labels, preds):
            self.steps = self.steps or (step for step in range(10**9))
            self.sum_metric, self.num_inst = next(self.steps), 1

    endless = {"train": jobs.rows(), "batch_size": 8, "workers": 4, "epochs": 10**6}
    job = client.submit(jobs.classifier(), metrics=Stepping("steps"), **endless)
    eventually(lambda: job.status().progress and job.status().progress.step > 1)
    urgent = client.submit(jobs.classifier(), train=jobs.rows(), batch_size=8, workers=1, priority=1)
    assert "cannot hold metrics.steps (a generator)" in next(job.logs(follow=True)).text
    eventually(lambda: urgent.status().detail == "Needs 1 worker, and none is free.")
    assert (job.status().state, job.status().restarts) == ("running", 0)
    urgent.cancel(), job.cancel(), job.resume(workers=1)
    eventually(lambda: "could not hold metrics.steps (a generator)" in job.status().detail)
    job.cancel()


def test_objects_that_the_user_wrote_travel(client):
    @mx.init.register
    class Sevens(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = 7

    class Halving(mx.lr_scheduler.LRScheduler):
        def __call__(self, num_update):
            return 0.5**num_update

    class CountDown(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            self._update_count(index)
            weight -= self._get_lr(index)

    class Source:
        def __len__(self):
            return 6

        def read(self, indices, rng):
            return {"data": np.ones((len(indices), 1)), "target_label": indices}

    def mean_label(label, pred):
        return label.sum(), len(label)

    layer = mx.sym.FullyConnected(mx.sym.Variable("data"), mx.sym.var("w", init=Sevens()), num_hidden=1, no_bias=True)
    settings = {"optimizer": CountDown(lr_scheduler=Halving()), "metrics": [mean_label], "batch_size": 3, "workers": 2}
    result = jobs.train(client, mx.sym.LinearRegressionOutput(layer, name="target"), train=Source(), **settings)
    assert (result.params["w"].item(), result.metrics) == (7 - 0.5 - 0.25, {"train": {"mean_label": 2.5}})


def test_built_in_objects_travel_with_their_settings(client):
    schedule = mx.lr_scheduler.MultiFactorScheduler([1], 0.5)
    optimizer = mx.optimizer.SGD(learning_rate=1.0, rescale_grad=0.25, lr_scheduler=schedule)
    optimizer.set_lr_mult({"layer_bias": 2})
    net = mx.sym.MakeLoss(mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=1, name="layer"))
    result = jobs.train(
        client, net, train=np.ones((4, 1)), batch_size=2, optimizer=optimizer, initializer=mx.init.Constant(3)
    )
    assert [value.item() for value in result.params.values()] == [3 - 0.5 * 1.5, -1.5]


def test_arrays_and_models_larger_than_a_message_go_through(client):
    data = np.asfortranarray(np.random.default_rng(0).normal(size=(3, 400_000)))
    net = jobs.classifier()
    start = {"layer_weight": np.zeros((3, 400_000)), "layer_bias": np.zeros(3)}
    result = jobs.train(client, net, train=(data, [0, 1, 2]), params=start, optimizer_params={"learning_rate": 3})
    assert_close(result.params["layer_weight"], (np.eye(3) - 1 / 3) @ data, dtypes=False)


def test_the_first_nan_fails_the_job_at_its_node_and_step(client):
    root = mx.sym.sqrt(mx.sym.Variable("data") * mx.sym.var("gain", shape=(1, 1), init=mx.init.One()), name="root")
    data = np.array([[4.0], [4.0], [4.0], [-4.0]])
    with pytest.raises(oarlock.JobFailed, match=r"Worker 1 on .* at step 2: sqrt 'root' gave an output with NaN"):
        jobs.train(client, mx.sym.MakeLoss(root), train=data, batch_size=2, workers=2, shuffle=False, stop_at_nan=True)


def test_a_profile_covers_every_worker(client, tmp_path):
    net = jobs.classifier(lambda data: passing_through(lambda *_: None)(data, name="mine"))
    job = client.submit(net, train=jobs.rows(), batch_size=8, epochs=3, workers=2, profile_steps=4)
    job.wait(progress=False)
    job.download(tmp_path)
    table = (tmp_path / "profile.txt").read_text()
    assert len(re.findall(r"'mine' +(?:for|back)ward +python +4 ", table)) == 4
    assert all(part in table for part in ("Worker 1, over 4 steps", "Exchanging gradients", "Waiting for data"))
    assert any(line.text.startswith("Custom operators took") for line in job.logs())
    events = json.loads((tmp_path / "profile.json").read_text())["traceEvents"]
    assert {event["pid"] for event in events if event.get("cat") == "custom operator"} == {0, 1}
