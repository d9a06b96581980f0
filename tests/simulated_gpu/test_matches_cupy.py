"""Whatever the stand-ins offer, the real libraries have too, with the same parameters. They import without a GPU."""

import functools
import importlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulated_gpu import environment, surface
from tests.support.cardless import environment_with


@pytest.fixture(scope="module")
def offered():
    command = [sys.executable, surface.__file__]
    return json.loads(subprocess.run(command, env=environment(), capture_output=True, check=True).stdout)


def real_module(name):
    package = name.partition(".")[0]
    if "simulated_gpu" in pytest.importorskip(package, reason=f"the real {package} is not installed").__file__:
        pytest.skip(f"the stand-in has replaced {package} in this process")
    module = importlib.import_module(name)
    if not getattr(module, "available", True):
        pytest.skip(f"the library behind {name} is not installed")
    return module


def real_parameters(owner, name):
    """Compiled functions state their signatures only in their docstrings, if at all."""
    function = owner if name == "__init__" and not inspect.isfunction(owner.__init__) else getattr(owner, name)
    if inspect.isfunction(function):
        return surface.parameters_of(function)
    stated = re.match(r"[\w.]+\((.*)\)", function.__doc__ or "")
    if not stated:
        return None
    listed = re.sub(r"\([^()]*\)", "", stated[1]).replace("*args", "*").split(",")
    names = [item.split("=")[0].split(":")[0].split()[-1] for item in listed if item.strip()]
    names = [name for name in names if name != "self"]
    star = names.index("*") if "*" in names else len(names)
    return {"positional": names[:star], "keywords": names[star + 1 :], "open": False}


def difference(module, path, entry):
    *owners, name = path.split(".")
    try:
        owner = functools.reduce(getattr, owners, module)
        real = getattr(owner, name)
    except AttributeError:
        return "is missing"
    if "value" in entry and int(real) != entry["value"]:
        return f"is {real}"
    if "nin" in entry and getattr(real, "nin", None) != entry["nin"]:
        return "is no ufunc of as many operands"
    is_protocol = name.startswith("__") and name not in ("__init__", "__call__", "__dlpack__")
    if "positional" not in entry or is_protocol or not (theirs := real_parameters(owner, name)):
        return None
    if theirs["open"] and not theirs["positional"]:
        return None
    in_order = theirs["positional"][: len(entry["positional"])] == entry["positional"]
    known = theirs["open"] or set(entry["keywords"]) <= {*theirs["positional"], *theirs["keywords"]}
    return None if in_order and known else f"takes {theirs}, not {entry}"


@pytest.mark.filterwarnings("ignore:\\s*nccl library could not be loaded")
@pytest.mark.parametrize("name", surface.MODULES)
def test_the_real_module_has_all_that_is_offered(name, offered):
    module = real_module(name)
    differences = {path: difference(module, path, entry) for path, entry in offered[name].items()}
    assert differences
    assert {path: found for path, found in differences.items() if found} == {}


@pytest.mark.parametrize(
    "path, entry",
    [
        ("errstate", {}),
        ("ndarray.setflags", {}),
        ("take", {"positional": ["a", "indices"], "keywords": ["mode"]}),
        ("ndarray.argmax", {"positional": ["axis", "keepdims"], "keywords": []}),
    ],
)
def test_the_comparison_notices_what_only_numpy_has(path, entry):
    assert difference(real_module("cupy"), path, entry)


@pytest.mark.simulated
def test_the_cupy_of_the_other_extra_has_it_all_too():
    other = Path(sys.prefix, "cuda13")
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-m", "not simulated", "-k", "real_module"]
    done = subprocess.run(command, env=environment_with(other), capture_output=True, text=True)
    assert (other / "cupy").is_dir() and done.returncode == 0, done.stdout
