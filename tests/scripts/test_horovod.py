import os
import shutil
from pathlib import Path

from tests.scripts.test_scripts import command, run

PROGRAM = Path(__file__).with_name("horovod_program.py")


def test_three_replicas(tmp_path):
    done = run(tmp_path, "--replicas", "3", shutil.copy(PROGRAM, tmp_path))
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == [f"checked on {rank} of 3, here {rank} of 3" for rank in range(3)]


def test_two_replicas_of_a_job(client, tmp_path):
    job = client.submit_script(shutil.copy(PROGRAM, tmp_path), replicas=2, code_dir=tmp_path)
    job.wait(timeout=200, progress=False)
    assert sum(line.text.startswith("checked on") for line in job.logs()) == 2


def test_it_comes_before_an_installed_horovod(tmp_path):
    (installed := tmp_path / "site/horovod").mkdir(parents=True)
    (installed / "__init__.py").write_text("raise SystemExit('the installed one')")
    (tmp_path / "show.py").write_text(
        "import horovod.mxnet as hvd\nhvd.init()\nprint(hvd.size())\nimport horovod.torch"
    )
    path = os.pathsep.join([str(installed.parent), os.environ.get("PYTHONPATH", "")])
    done = command(tmp_path, "run", "--device", "cpu", "show.py", PYTHONPATH=path)
    assert (done.returncode, done.stdout) == (1, "1\n")
    assert "ModuleNotFoundError: horovod.torch is not supported" in done.stderr
