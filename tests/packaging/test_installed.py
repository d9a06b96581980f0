"""The package as its users get it: built, and installed far from the checkout, with only what it declares."""

import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [Path(folder) for folder in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]

OLD_SCRIPT = """
from distutils.util import strtobool
from distutils.version import LooseVersion
import mxnet as mx
import numpy as np
is_recent = LooseVersion(mx.__version__) >= LooseVersion("1.5")
print(int(strtobool("yes")), is_recent, np.int(mx.nd.ones(3).sum().asscalar()))
print(mx.__file__)
"""

needs_git = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")


def run(*command, cwd=ROOT):
    # uv installs no bytecode. If none could be written either, each of Ray's processes would compile Ray anew.
    left_out = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in left_out}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments):
    run(sys.executable, "-m", "uv", "--no-python-downloads", *arguments)


def shipped_names(listing):
    paths = map(Path, listing.splitlines())
    return {str(path.relative_to(top.parent)) for path in paths for top in PACKAGES if path.is_relative_to(top)}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """By way of the source archive, so that what that lacks is missed too."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    uv("venv", "--python", os.environ.get("WITH_PYTHON") or sys.executable, folder)
    versions = ["--resolution=lowest-direct"] if os.environ.get("OLDEST") else ["--constraint=constraints.txt"]
    # Only what is named here counts as direct, and so is taken at its oldest.
    uv("pip", "install", "--python", folder, *versions, "--requirement=pyproject.toml", wheel)
    return folder


@needs_git
def test_the_wheel_holds_every_file_of_the_packages_and_no_other(wheel):
    expected = shipped_names(run("git", "ls-files", "--cached", "--others", "--exclude-standard"))
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert {f"{package.name}/py.typed" for package in PACKAGES} <= expected


@needs_git
def test_an_install_from_git_holds_every_committed_file(tmp_path):
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-compile",
        "--target",
        tmp_path,
        f"git+{ROOT.as_uri()}",
    )
    expected = shipped_names(run("git", "ls-tree", "-r", "--name-only", "HEAD"))
    assert [name for name in expected if not (tmp_path / name).is_file()] == []
    assert (tmp_path / "bin/oarlock").is_file()


def test_the_demo_runs(installed, tmp_path):
    run(installed / "bin/oarlock", "demo", "--device=cpu", cwd=tmp_path)
    assert list(tmp_path.glob("digits-model/model-*.params"))


def test_an_old_script_finds_mxnet_and_distutils(installed, tmp_path):
    (tmp_path / "old.py").write_text(OLD_SCRIPT)
    results, origin = run(installed / "bin/oarlock", "run", "--device=cpu", "old.py", cwd=tmp_path).splitlines()
    assert results == "1 True 3"
    assert Path(origin).is_relative_to(installed)


@pytest.mark.parametrize(
    ("extra", "file"), [("dev", "constraints.txt"), *((f"cuda{n}", f"constraints-cuda{n}.txt") for n in (12, 13))]
)
def test_every_dependency_has_a_pin_in_its_range(extra, file):
    lines = (ROOT / file).read_text().splitlines()
    pins = [re.fullmatch(r"([\w.-]+)==([\w.]+)( ; .*)?", line) for line in lines if not line.startswith("#")]
    assert all(pins), f"{file} may hold only names and versions."
    project = PROJECT["project"]
    for wanted in map(Requirement, project["dependencies"] + project["optional-dependencies"][extra]):
        versions = [pin[2] for pin in pins if pin[1] == canonicalize_name(wanted.name)]
        assert versions, f"{wanted} has no pin. Run `make constraints`."
        assert all(version in wanted.specifier for version in versions), f"{wanted}: run `make constraints`."
