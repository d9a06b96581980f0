"""Every context computes on its own worker, and gives the numbers that one worker does."""

import os
import pickle
import shutil
import subprocess
import sysconfig
import textwrap
from pathlib import Path

import pytest

from tests.client.test_code_travel import EXTENSION, write
from tests.scripts.test_scripts import run
from tests.support.compare import assert_close

SCENARIOS = Path(__file__).parent / "spread" / "scenarios.py"


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    found = []
    for workers in "12":
        folder = tmp_path_factory.mktemp("spread")
        done = run(folder, "--workers", workers, "--step-deadline", "100", str(SCENARIOS), "results")
        assert done.returncode == 0, done.stderr
        found.append(pickle.loads((folder / "results").read_bytes()))
    return found


def test_two_workers_give_the_numbers_of_one(outcomes):
    (alone, _), (spread, _) = outcomes
    assert len(alone) > 30
    assert {name: text for name, text in [*alone.items(), *spread.items()] if isinstance(text, str)} == {}
    for name, arrays in alone.items():
        assert_close({name: spread[name]}, {name: arrays})


def test_every_kind_of_call_runs_on_its_contexts_worker(outcomes):
    each = dict.fromkeys(("call", "block", "executor"), [False, True, False])  # noqa: RUF024
    assert outcomes[1][1] == each | {"module": [True], "group": [True]}


TROUBLE = """
    import os, signal, sys, time
    import mxnet as mx, numpy as np, psutil
    from mxnet import autograd, gluon, nd

    @mx.operator.register("probe")
    class Probe(mx.operator.CustomOpProp):
        def __init__(self, asks):
            super().__init__()
            self.asks = asks

        def create_operator(self, ctx, shapes, dtypes):
            op, asks = mx.operator.CustomOp(), self.asks

            def forward(is_train, req, in_data, out_data, aux):
                from oarlock_engine.remote.interpreter import _slots, running_lane

                held = len(_slots) + len(running_lane.get().interpreter.mail)
                out_data[0][:] = {"pid": os.getpid(), "held": held, "memory": psutil.Process().memory_info().rss}[asks]

            op.forward = forward
            return op

    def ask(what, index=1):
        return int(nd.Custom(nd.zeros(1, mx.gpu(index), "float64"), op_type="probe", asks=what).asscalar())

    contexts = [mx.gpu(0), mx.gpu(1)]
    net = gluon.nn.Dense(int(sys.argv[2]), in_units=4)
    net.initialize(ctx=contexts)
    trainer = gluon.Trainer(net.collect_params(), "adam")

    def train(steps):
        for step in range(steps):
            net.hybridize(step % 200 < 100) if step % 100 == 0 else None
            with autograd.record():
                losses = [net(x)[:, :2].square() for x in gluon.utils.split_and_load(np.ones((4, 4)), contexts)]
            autograd.backward(losses)
            trainer.step(4)
        return losses[1].asnumpy()

    train(2)
    if sys.argv[1] == "leak":
        for steps in (400, int(sys.argv[3])):
            train(steps)
            print(*(ask(what, index) for what in ("held", "memory") for index in (0, 1)))
    elif sys.argv[1] == "fail":
        bad = nd.Custom(nd.zeros(1, mx.gpu(1)), op_type="probe", asks="nonsense") + 1
        print("went on")
        for _ in range(2):
            try:
                bad.asnumpy()
            except mx.MXNetError as error:
                print(str(error).splitlines()[0])
        print(train(1).shape)
        with autograd.train_mode():
            alone = nd.contrib.SyncBatchNorm(*(nd.ones(n, mx.gpu(1)) for n in [(2, 3), 3, 3, 3, 3]), key="a", ndev=2)
        try:
            alone.asnumpy()
        except mx.MXNetError as error:
            print(str(error).splitlines()[0])
        nd.Custom(nd.zeros(1, mx.gpu(1)), op_type="probe", asks="never read")
    else:
        os.kill(ask("pid"), getattr(signal, sys.argv[1]))
        train(10)
"""


def troubled(folder, *arguments):
    (folder / "trouble.py").write_text(textwrap.dedent(TROUBLE))
    return run(folder, "--workers", "2", "trouble.py", *arguments)


def test_a_failure_comes_at_the_next_read_and_training_can_go_on(tmp_path):
    done = troubled(tmp_path, "fail", "3")
    first, error, again, after, alone = done.stdout.splitlines()
    line = next(at for at, text in enumerate(TROUBLE.splitlines(), 1) if "nonsense" in text)
    assert (first, again, after) == ("went on", error, "(2, 2)"), done.stderr
    assert f"on gpu(1) for line {line} of trouble.py: Custom(probe) failed" in error
    assert "waits for 2 contexts, but only gpu(1) ran it" in alone
    assert (done.returncode, "KeyError: 'never read'" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("signal", "units", "words"), [("SIGKILL", "3", "Worker 1 died"), ("SIGSTOP", "300000", "Worker 1 is frozen")]
)
def test_a_lost_worker_is_named_long_before_the_deadline(tmp_path, signal, units, words):
    done = troubled(tmp_path, signal, units)
    assert (done.returncode, words in done.stderr.splitlines()[-1]) == (1, True), done.stderr


def test_steps_leave_nothing_behind(tmp_path):
    done = troubled(tmp_path, "leak", "3", "2000")
    before, after = ([*map(int, line.split())] for line in done.stdout.splitlines())
    assert max(after[0] - before[0], after[1] - before[1]) < 30, done.stdout
    assert max(after[2] - before[2], after[3] - before[3]) < 2**23, done.stdout


USES_A_LIBRARY = """
import os, sys
sys.path[:0] = [os.path.dirname(__file__) + "/../" + name for name in ("absent", "lib")]
import mxnet as mx
from nms.fast import gain

@mx.operator.register("scale")
class Scale(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        def forward(is_train, req, in_data, out_data, aux):
            import late
            out_data[0][:] = in_data[0] * gain() + late.OFFSET

        op = mx.operator.CustomOp()
        op.forward = forward
        return op

print(mx.nd.Custom(mx.nd.ones(1, mx.gpu(1)), op_type="scale").asscalar())
"""


@pytest.mark.parametrize(("start", "script"), [(".", "rcnn/train.py"), ("rcnn", "train.py")])
def test_an_operator_uses_extensions_and_late_imports_from_beside_the_scripts_folder(tmp_path, start, script):
    """As Deformable-ConvNets is laid out."""
    headers = sysconfig.get_path("include")
    if not shutil.which("gcc") or not os.path.exists(f"{headers}/Python.h"):
        pytest.skip("needs gcc and Python's headers")
    library = {"config.py": "GAIN = 3", "late.py": "OFFSET = 4", "nms/__init__.py": "", "nms/fast.c": EXTENSION}
    write(tmp_path / "lib", library)
    write(tmp_path, {"rcnn/train.py": USES_A_LIBRARY})
    subprocess.run(
        ["gcc", "-shared", "-fPIC", f"-I{headers}", "fast.c", "-o", "fast.so"], cwd=tmp_path / "lib/nms", check=True
    )
    done = run(tmp_path / start, "--workers", "2", script)
    assert done.stdout == "7.0\n", done.stderr
