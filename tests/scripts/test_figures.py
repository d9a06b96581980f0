"""A script's figures, from its process to a job's status and curves. Only the last test needs a cluster."""

import itertools
import sys
import textwrap

import pytest

import oarlock
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.monitoring.curves import JobCurves
from oarlock_services.rpc.translation import report_event
from oarlock_workers.figures.log_lines import Line, LogLines
from oarlock_workers.figures.tally import Tally
from tests.monitoring.service import add_job, open_store
from tests.scripts.as_worker import run_as_worker

NET = """
    import logging, mxnet as mx, numpy as np, oarlock
    logging.basicConfig(level=logging.INFO)
    x, y = np.random.rand(40, 3).astype("f"), np.arange(40) % 2
"""


@pytest.fixture
def run(tmp_path):
    """Gives a script's reports by step, and by epoch."""

    def run(text, **options):
        (tmp_path / "main.py").write_text(textwrap.dedent(text))
        return run_as_worker(tmp_path, **options)[1:]

    return run


def curve(steps, name):
    return [(each.step, each.metrics[name]) for each in steps if name in each.metrics]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("INFO:root:Epoch[3] Train-top_k_accuracy_5=0.5", Line(3, train={"top_k_accuracy_5": 0.5})),
        ("2020-01-02 10:11:12,345 Epoch[3] Validation-cross-entropy=1e-3", Line(3, validation={"cross-entropy": 1e-3})),
        ("Node[0] Epoch[3] Time cost=1.500", Line(3, seconds=1.5)),
        ("Epoch[0] Batch [0-50]\tSpeed: 9.50 samples/sec\tmse=2.0\tlr=0.1", Line(0, True, 9.5, 0, 0.1, {"mse": 2})),
        ("Iter[1] Batch[20] Train-accuracy=0.25", Line(1, True, train={"accuracy": 0.25})),
        ("[Epoch 2] training: accuracy=0.5", Line(2, train={"accuracy": 0.5})),
        ("[Epoch 2] speed: 7 samples/sec\ttime cost: 3.0", Line(2, speed=7, seconds=3)),
        ("[Epoch 2] validation: err-top1=0.3 err-top5=0.1", Line(2, validation={"err-top1": 0.3, "err-top5": 0.1})),
        (
            "[Epoch 2] train=0.9 val=0.8 loss=1 time: 4",
            Line(2, False, 0, 4, 0, {"train": 0.9, "loss": 1}, {"val": 0.8}),
        ),
        ("[Epoch 1][Batch 9], LR: 1.00E-03, Speed: 8.0 samples/sec, L1=3", Line(1, True, 8, 0, 0.001, {"L1": 3})),
        ("[Epoch 1] Training cost: 5.0, CrossEntropy=2.5", Line(1, seconds=5, train={"CrossEntropy": 2.5})),
        ("Epoch 4 iteration 0020/1000: training loss 0.250", Line(4, True, train={"loss": 0.25})),
        ("Epoch 4 validation pixAcc: 0.5, mIoU: 0.25", Line(4, validation={"pixAcc": 0.5, "mIoU": 0.25})),
        ("[Epoch 0] Finished in 2.0s, training accuracy: 0.5000", Line(0, seconds=2, train={"accuracy": 0.5})),
        ("[Epoch 0][Batch 2][Samples 8] time/interval: 0.1s training l2: 3.0", Line(0, True, train={"l2": 3})),
        ("[Epoch 7] Validation: \ncat=0.25\nmAP=0.5", Line(7, validation={"mAP": 0.5})),
        ("[Epoch 0] Begin, current learning rate: 0.1000", None),
        ("[Epoch 2] Current best map: 0.5 vs previous 0.4, saved to best.params", None),
        ("mAP=0.5", None),
    ],
)
def test_the_usual_log_lines(text, expected):
    assert [*map(LogLines().read, text.split("\n"))][-1] == expected


def test_reports_and_patterns(run):
    steps, epochs = run(
        NET
        + """
    import multiprocessing
    for step in range(20):
        oarlock.report(step=np.int64(step), loss=mx.nd.array([step, step + 2]), words="none")
        if step % 10 == 9:
            oarlock.report(val_loss=np.float32(step))
    child = multiprocessing.get_context("fork").Process(target=oarlock.report, args=(20,), kwargs={"child": 1})
    child.start(), child.join()
    print("\\x1b[32mgap 0.5\\x1b[0m\\rgap 0.25, gap x")
    print("a" * 50 + "!")
    print("at 7 score 3", end="")
    """,
        metrics={"gap": r"gap (\S+)", "slow": r"^(a+)+$", "score": r"at (?P<step>\d+) score (\d+)"},
    )
    assert curve(steps, "loss") == [(step, step + 1) for step in range(20)]
    assert curve(steps, "val_loss") == [(9, 9), (19, 19)]
    assert (curve(steps, "child"), curve(steps, "score")) == ([(20, 1)], [(7, 3)])
    assert curve(steps, "gap") == [(20, 0.5), (21, 0.25)]
    assert not epochs
    assert not any(each.epoch or each.rows_per_second or each.learning_rate or each.step_seconds for each in steps)


def test_fits_and_a_loop_of_ones_own_count_once_and_on(run):
    steps, epochs = run(
        NET
        + """
    data = mx.io.NDArrayIter(x, y, 10)
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
    own = lambda epoch, *_: logging.info("Epoch[%d] Validation-own=%d", epoch, epoch)
    module.fit(data, data, num_epoch=2, batch_end_callback=mx.callback.Speedometer(10, 2), epoch_end_callback=own)

    from mxnet.gluon.contrib.estimator import Estimator
    net, loss = mx.gluon.nn.Dense(2), mx.gluon.loss.SoftmaxCrossEntropyLoss()
    loader = mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(x, y), 10)
    estimator = Estimator(net, loss, context=mx.cpu())
    estimator.fit(loader, loader, epochs=2)
    estimator.evaluate(loader)

    for epoch in range(2):
        for number, (rows, labels) in enumerate(loader):
            with mx.autograd.record():
                error = loss(net(rows), labels)
            error.backward()
            estimator.trainer.step(10)
            if number % 2:
                print(f"[Epoch {epoch}][Batch {number}], Speed: 5.0 samples/sec, L1={number}")
        oarlock.report(acc=0.75)
        print(f"[Epoch {epoch}] training: acc=0.5\\n[Epoch {epoch}] validation: top1=0.25")
    """,
        steps_before=100,
    )
    assert [each.epoch for each in epochs] == [1, 2, 3, 4, 5, 6]
    assert [sorted(each.validation) for each in epochs[::2]] == [
        ["accuracy", "own"],
        ["accuracy", "softmaxcrossentropyloss"],
        ["top1"],
    ]
    assert {104, 108, 112, 116} <= set(dict(curve(steps, "accuracy")))
    assert curve(steps, "L1") == [(118, 1), (120, 3), (122, 1), (124, 3)]
    assert epochs[-1].train == {"acc": 0.5}
    first = steps[0]
    assert (first.step, first.epoch, first.epochs, first.learning_rate) == (101, 1, 2, 0.01)
    assert min(first.rows_per_second, first.step_seconds["compute"], first.step_seconds["update"]) > 0
    assert (steps[-1].step, steps[-1].epoch, steps[-1].rows_per_second) == (124, 6, 5)


def test_a_flood_is_thinned_and_keeps_what_is_rare_and_last():
    tally, kept = Tally(0, print), []
    for step in range(60_000):
        tally.figures({"loss": step} | ({"rare": 1} if step == 31_111 else {}), step)
        if step % 1000 == 0:
            kept += tally.take(step / 1000, False)
    kept += tally.take(60, True)
    assert len(kept) < 2600
    assert (curve(kept, "rare"), curve(kept, "loss")[-1]) == ([(31_111, 1)], (59_999, 59_999))
    assert all(earlier.step < later.step for earlier, later in itertools.pairwise(kept))


def test_a_restart_replaces_the_steps_that_it_does_again(tmp_path):
    store = open_store(tmp_path)
    job = add_job(store, script=pb.ScriptJob(script="main.py"))
    for attempt, steps in enumerate([(0, 1, 2, 3), (2, 3, 0, 1)]):
        tally = Tally(0, print)
        for step in steps:
            tally.figures({"loss": attempt} | ({"rare": 7} if step == 1 > attempt else {}), step)
        store.record_all(job, map(report_event, tally.take(1, True)))
    loss = list(enumerate([0, 0, 1, 1, 1, 1]))
    assert JobCurves(store, job).latest()["curves"] == {"train/loss": loss, "train/rare": [(1, 7)]}
    assert {each.name: each.value for each in store.job(job).progress.metrics} == {"loss": 1, "rare": 7}
    store.close()


def test_outside_a_job_a_report_does_nothing():
    assert oarlock.report(step="any", thing=sys) is None


def test_figures_reach_the_status(client, tmp_path, capsys):
    from oarlock._cli.tables import print_jobs, print_status

    text = "import oarlock\nfor n in range(1, 21): oarlock.report(n, loss=1 / n)\nprint('gap 4')"
    (script := tmp_path / "main.py").write_text(text)
    for pattern in ("(", "no group"):
        with pytest.raises(oarlock.JobRefused, match="pattern of the metric 'gap'"):
            client.submit_script(script, code_dir=tmp_path, metrics={"gap": pattern})
    job = client.submit_script(script, code_dir=tmp_path, metrics={"gap": r"gap (\d)"})
    job.wait(120)
    assert {each.step for each in job.events() if isinstance(each, oarlock.Progress)} == set(range(1, 21))
    print_status(job.status()), print_jobs([job.status()])
    shown = "".join(capsys.readouterr())
    assert shown.count("step 20  loss 0.05  gap 4") == 3
    assert "rows/s" not in shown
    assert "epoch 0" not in shown
    assert any("tfevents" in name for name in job.status().files)
