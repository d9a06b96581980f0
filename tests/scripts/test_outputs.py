"""What a script writes is kept, and what it starts ends with it."""

import os
import socket
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import psutil
import pytest

import oarlock
from oarlock_workers.actors.scratch import WorkerLocation
from oarlock_workers.group.script_outputs import ScriptOutputs
from oarlock_workers.scripts import working_folder
from tests.recovery.service import is_alive
from tests.support import jobs
from tests.support.ray_cluster import eventually


def submit(client, folder, code, **options):
    (folder / "project").mkdir(exist_ok=True)
    (folder / "project/main.py").write_text(textwrap.dedent(code))
    return client.submit_script(folder / "project/main.py", code_dir=folder / "project", **options)


def test_links_and_every_replicas_files_are_kept_and_replicas_share_a_folder(client, tmp_path):
    code = """
        import os, time
        rank = os.environ["DMLC_TASK_ID"]
        assert (os.environ["DMLC_ROLE"], os.environ["DMLC_NUM_WORKER"]) == ("worker", "2")
        with open(f"part-{rank}.params", "w") as file:
            file.write(rank)
        while not os.path.exists(f"part-{1 - int(rank)}.params"):
            time.sleep(0.01)
        os.symlink(os.path.abspath("part-1.params") if rank == "1" else "/etc/hostname", f"link-{rank}")
    """
    job = submit(client, tmp_path, code, replicas=2)
    job.wait(timeout=120, progress=False)
    kept = {path.name: path for path in job.download(tmp_path / "kept")}
    assert sorted(kept) == ["link-0", "link-1", "part-0.params", "part-1.params"]
    assert (kept["link-1"].read_text(), os.readlink(kept["link-0"])) == ("1", "/etc/hostname")


def test_a_cancelled_script_can_save_and_leaves_no_child_or_shared_memory(client, tmp_path):
    code = """
        import signal, subprocess, sys, time
        from multiprocessing import shared_memory
        def save(*_):
            time.sleep(0.5)
            open("saved.txt", "w").write("at the last moment")
            sys.exit()
        signal.signal(signal.SIGTERM, save)
        memory = shared_memory.SharedMemory(create=True, size=10)
        print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, memory.name)
        time.sleep(600)
    """
    job = submit(client, tmp_path, code)
    pid, memory = next(job.logs(follow=True)).text.split()
    child = psutil.Process(int(pid))
    assert job.cancel().state == "cancelled"
    assert [path.read_text() for path in job.download(tmp_path / "kept")] == ["at the last moment"]
    assert not is_alive(child) and not Path("/dev/shm", memory).exists()


def test_a_download_never_replaces_other_content_or_mixes_two_models(client, tmp_path):
    first, second = (
        client.submit(jobs.classifier(), train=jobs.rows(), batch_size=8, workers=1, epochs=epochs) for epochs in (3, 2)
    )
    folder = tmp_path / "model"
    results = [job.wait(progress=False) for job in (first, second)]
    assert first.download(folder) == first.download(folder)
    before = sorted(folder.rglob("*"))
    with pytest.raises(FileExistsError, match=r"model-0003\.params\. The job's files are in .*model-2 instead"):
        second.download(folder)
    assert sorted(folder.rglob("*")) == before and (tmp_path / "model-2/model-0002.params").exists()
    second.download(folder, overwrite=True)
    assert (oarlock.Model.load(folder).params["layer_bias"] == results[1].params["layer_bias"]).all()
    (folder / "model-symbol.json").write_text("mine")
    with pytest.raises(FileExistsError, match=r"model-symbol\.json"):
        second.download(folder)
    assert (folder / "model-symbol.json").read_text() == "mine"


def test_a_program_that_runs_again_with_its_request_id_gets_its_job_unless_its_code_has_changed(client, tmp_path):
    program = """
        import sys, numpy as np, oarlock, oarlock_mx as mx
        class Own(mx.optimizer.SGD):
            kinds, gain = {"a", "b", "c", "d"}, float(sys.argv[3])
        net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2), name="softmax")
        client = oarlock.connect(*sys.argv[1:3])
        rows = np.eye(2), np.arange(2)
        job = client.submit(net, train=rows, batch_size=2, workers=1, optimizer=Own(), request_id="a")
        job.cancel(), open(f"{len(sys.argv)}.txt", "w"), print(job.id)
    """
    (tmp_path / "main.py").write_text(textwrap.dedent(program))
    command = [sys.executable, "main.py", client.address, client._connection._metadata[0][1].removeprefix("Bearer ")]
    runs = [subprocess.run([*command, gain], cwd=tmp_path, capture_output=True, text=True) for gain in "112"]
    assert runs[0].stdout == runs[1].stdout != "", runs[1].stderr
    assert "differs from this one in its objects.pickle" in runs[2].stderr


class Rig:
    """A working folder beside the store."""

    def __init__(self, folder):
        self.code, self.stored, self.room = folder / "work/code", folder / "outputs", 10**9
        self._record = folder / "working.json"
        zipfile.ZipFile(folder / "code.zip", "w").close()
        place = WorkerLocation("node", socket.gethostname(), (0, 0), *[None] * 4, "no such mark", folder / "work")
        self.outputs().begin({0: place}, 1)
        working_folder.create(folder / "work", folder / "code.zip")
        self.outputs().restore(lambda: False)

    def outputs(self):
        return ScriptOutputs(self._record, self.stored, lambda: self.room, "tensorboard-*/*")

    def write(self, name, text):
        (self.code / name).write_text(text)
        os.utime(self.code / name, (1, 1))

    def texts(self):
        return {path.name: path.read_text() for path in self.stored.glob("[!.]*")}


def test_a_file_that_is_too_large_costs_no_other_and_is_stored_once_there_is_room(tmp_path, monkeypatch):
    rig = Rig(tmp_path)
    # As from another disk.
    monkeypatch.setattr(os, "link", lambda *_: os.stat(""))
    rig.write("large", "x" * 99), rig.write("small", "y")
    rig.room = 50
    assert (
        f"'large' has 99 bytes, and the server's disk has room for 49. They stay in {rig.code}"
        in rig.outputs().finish()
    )
    assert rig.texts() == {"small": "y"}
    rig.room = 100
    assert (rig.outputs().finish(), sorted(rig.texts()), rig.code.exists()) == ("", ["large", "small"], False)


def test_the_store_follows_a_running_script_and_keeps_what_a_cut_off_write_would_spoil(tmp_path):
    rig = Rig(tmp_path)
    rig.write("epoch-1", "first"), rig.write("best", "whole")
    outputs = rig.outputs()
    with outputs.storing_finished_files():
        eventually(lambda: len(rig.texts()) == 2)
        (rig.code / "epoch-1").rename(rig.code / "epoch-2")
        eventually(lambda: sorted(rig.texts()) == ["best", "epoch-2"])
    rig.write("best", "cut")
    assert (outputs.finish(), rig.texts()) == ("", {"best": "cut", "best.earlier": "whole", "epoch-2": "first"})


def test_there_is_no_limit_on_the_number_of_files(tmp_path, monkeypatch):
    rig = Rig(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for number in range(10_100):
        (rig.code / str(number)).touch()
    assert (rig.outputs().finish(), len(os.listdir(rig.stored))) == ("", 10_100)
