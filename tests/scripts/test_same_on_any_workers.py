"""What a script changes or draws reaches its operators alike, however many workers run them."""

import textwrap

import pytest

import oarlock
from tests.scripts.programs import write_program
from tests.scripts.test_scripts import command, run

SCRIPT = """
    import random, types
    import mxnet as mx, numpy as np
    import settings

    GAIN, TABLE, OPTIONS = 1.0, np.zeros(2), types.SimpleNamespace(shift=0)

    class Noisy(mx.operator.CustomOp):
        scale = 1

        def __init__(self):
            self.table, self.options = TABLE, OPTIONS

        def forward(self, is_train, req, in_data, out_data, aux):
            read = [GAIN, self.table[1], self.options.shift, Noisy.scale, settings.config["gain"], settings.LEVEL]
            self.assign(out_data[0], req[0], mx.nd.array([[*read, np.random.rand(), random.random()]]))

    @mx.operator.register("noisy")
    class NoisyProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Noisy()

    settings.LEVEL = 0
    np.random.seed(1), random.seed(1)
    net = mx.sym.Custom(mx.sym.var("data"), op_type="noisy")
    module = mx.mod.Module(net, label_names=None, context=[mx.gpu(i) for i in range(3)])
    module.bind([("data", (3, 8))], for_training=False)
    module.init_params()
    for step in range(3):
        GAIN = TABLE[1] = OPTIONS.shift = Noisy.scale = settings.config["gain"] = settings.LEVEL = step
        module.forward(mx.io.DataBatch([mx.nd.zeros((3, 8))]))
        rows = module.get_outputs()[0].asnumpy()
        assert (rows[:, :6] == step).all() and len(set(rows[:, 6:].ravel())) == 6, rows
        print(rows[:, 6:].tolist())
    assert np.random.rand() == np.random.RandomState(1).rand(4)[-1]
"""


def test_changed_globals_and_random_numbers(client, tmp_path):
    folder = write_program(tmp_path)
    (folder / "noisy.py").write_text(textwrap.dedent(SCRIPT))
    job = client.submit_script(folder / "noisy.py", workers=2, shards=3, code_dir=folder)
    alone = run(folder, "--shards", "3", "noisy.py")
    job.wait(timeout=120, progress=False)
    assert (alone.returncode, len(set(alone.stdout.splitlines()))) == (0, 3), alone.stderr
    assert [line.text for line in job.logs() if line.text.startswith("[")] == alone.stdout.splitlines()


def test_replicas_that_would_train_apart_are_stopped(client, tmp_path):
    job = client.submit_script(write_program(tmp_path) / "train.py", replicas=2, code_dir=tmp_path)
    with pytest.raises(oarlock.JobFailed, match="updates weights with no distributed kvstore"):
        job.wait(timeout=120, progress=False)


@pytest.mark.parametrize(("cards", "flags", "shown"), [("4,5,7", [], 3), ("4,5,7", ["--shards", "2"], 2), ("", [], 0)])
def test_the_users_visible_devices_decide_how_many_gpus_are_shown(cards, flags, shown, tmp_path):
    counting = "print(mx.context.num_gpus())\n"
    (tmp_path / "count.py").write_text(
        f"import os, mxnet as mx\n{counting}os.environ['CUDA_VISIBLE_DEVICES'] = '0,1,2,3,4'\n{counting}"
    )
    done = command(tmp_path, "run", "--device", "cpu", *flags, "count.py", CUDA_VISIBLE_DEVICES=cards)
    assert done.stdout.split() == [str(shown), "5"], done.stderr
