"""Users' code reaches workers that cannot import it."""

import os
import subprocess
import sys
import textwrap
import zipfile

import pytest

from oarlock import _code_archive

PROJECT = {
    "detector/__init__.py": "",
    "detector/config.py": """
        import detector
        settings = {"gain": 1.0}
        OFFSET = 0.0
    """,
    "detector/late.py": "BONUS = 100.0",
    "detector/layers.py": """
        import detector.config
        import oarlock_mx as mx
        from detector.config import settings

        class Push(mx.operator.CustomOp):
            def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
                from detector.late import BONUS
                total = settings["gain"] + detector.config.OFFSET + BONUS + float(open("extra.txt").read())
                self.assign(in_grad[0], req[0], -total)

        @mx.operator.register("push")
        class PushProp(mx.operator.CustomOpProp):
            def __init__(self):
                super().__init__(need_top_grad=False)
            def create_operator(self, ctx, shapes, dtypes):
                return Push()
    """,
    "extra.txt": "1000",
}
SUBMIT = """
import sys, numpy as np, oarlock, oarlock_mx as mx
import detector.config, detector.layers
detector.config.settings["gain"] = 2.0
detector.config.OFFSET = 30.0

class Twice(mx.operator.CustomOp):
    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * FACTOR)

@mx.operator.register("twice")
class TwiceProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Twice()

FACTOR = 2
layer = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=1, name="layer")
net = mx.sym.Custom(mx.sym.Custom(layer, op_type="twice"), op_type="push")
with oarlock.connect() as client:
    job = client.submit(net, train=np.ones((2, 1)), batch_size=2, workers=1, optimizer_params={"learning_rate": 1})
    print(job.wait().params["layer_bias"].item())
"""


@pytest.mark.parametrize("how", ["script", "notebook"])
def test_operators_arrive_with_the_globals_that_were_set_at_start_up(how, client, tmp_path):
    project = tmp_path / "project"
    for name, text in {**PROJECT, "train.py": SUBMIT}.items():
        (project / name).parent.mkdir(exist_ok=True, parents=True)
        (project / name).write_text(textwrap.dedent(text))
    token = client._connection._metadata[0][1].removeprefix("Bearer ")
    done = subprocess.run(
        [sys.executable, *(["project/train.py"] if how == "script" else ["-c", SUBMIT])],
        cwd=tmp_path if how == "script" else project,
        env={**os.environ, "OARLOCK_ADDRESS": client.address, "OARLOCK_TOKEN": token},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.strip() == str(2 * 1132.0), done.stderr


def archived(folder, chosen_by_user):
    with (folder.parent / "code.zip").open("w+b") as file:
        _code_archive.write_archive(file, folder, chosen_by_user)
        return sorted(zipfile.ZipFile(file).namelist())


def test_a_guessed_directory_gives_its_code_but_not_its_data_or_secrets(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    large = _code_archive.LARGEST_OTHER_FILE + 1
    sizes = {
        "a.py": 1,
        "nms/cpu.so": large,
        "a.yaml": 1,
        "train.rec": large,
        ".env": 1,
        "env/pyvenv.cfg": 1,
        "env/b.py": 1,
    }
    for name, size in sizes.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_bytes(bytes(size))
    assert archived(folder, False) == ["a.py", "a.yaml", "nms/cpu.so"]
    assert archived(folder, True) == ["a.py", "a.yaml", "nms/cpu.so", "train.rec"]
    monkeypatch.setattr(_code_archive, "MOST_BYTES", large)
    with pytest.raises(ValueError, match=r"largest file is nms/cpu\.so\. Pass code_dir="):
        archived(folder, False)
