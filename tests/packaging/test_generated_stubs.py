"""What protoc makes of the protocol: our own stubs, and those of a client that has no Oarlock."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import oarlock_mx as mx
from tests.support import jobs
from tests.support.ray_cluster import TOKEN, served

ROOT = Path(__file__).parents[2]
PROTOCOL = ROOT / "proto/oarlock_proto/v1"
PROTOC = ROOT / ".venv-protoc/bin"

pytestmark = pytest.mark.skipif(not PROTOC.is_dir(), reason="`make test-packaging` installs protoc")


def test_the_stubs_are_current(tmp_path):
    subprocess.run(["make", "--silent", "proto", f"STUBS={tmp_path}"], cwd=ROOT, check=True, timeout=200)
    generated = {path.name: path.read_text() for path in tmp_path.rglob("*.py*")}
    assert generated == {path.name: path.read_text() for path in PROTOCOL.glob("*_pb2*")}, "Run `make proto`."


def test_the_manuals_client_trains_without_oarlock(tmp_path):
    samples = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.DOTALL))
    shutil.copy(PROTOCOL / "training.proto", tmp_path)
    (tmp_path / "client.py").write_text(samples["python"])
    jobs.classifier().save(str(tmp_path / "symbol.json"))
    for name, array in zip("xy", jobs.rows(400)):
        np.save(tmp_path / name, array)
    with served(tmp_path / "state", "--workers=1", "--device=cpu") as (_, address):
        said = subprocess.check_output(
            ["sh", "-ec", samples["sh"] + "python client.py"],
            env={"PATH": f"{PROTOC}:{os.defpath}", "OARLOCK_ADDRESS": address, "OARLOCK_TOKEN": TOKEN},
            cwd=tmp_path,
            text=True,
            timeout=120,
        )
    assert float(re.search(r"epoch 5: accuracy (.*)", said)[1]) > 0.9
    assert mx.model.load_checkpoint(str(tmp_path / "model"), 5)[1].keys() == {"layer_weight", "layer_bias"}
