"""What a type checker makes of a program that uses `nd` and `sym`."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import oarlock_mx as mx

ROOT = Path(__file__).parents[1]
HEAD = ["import oarlock_mx as mx", "x = mx.nd.ones((2, 3))", "s = mx.sym.Variable('s')"]
RIGHT = [
    "(2 * x.sum(axis=(0, 1), keepdims=True) - x.clip(0, 1) ** 2 > 0).asnumpy()",
    "mx.nd.concat(x, x, dim=0, out=mx.nd.zeros((4, 3))).asnumpy()",
    "mx.nd.split(x, num_outputs=3)[0].asnumpy()",
    "mx.sym.Convolution(data=s, kernel=(3, 3), num_filter=8, workspace=64, name='c', lr_mult=2).list_arguments()",
    "mx.sym.broadcast_add(s, s / 2).exp(name='e').tojson()",
]
WRONG = {
    "x.asnumpi()": "attr-defined",
    "s.list_argumants()": "attr-defined",
    "(x + 1).sum().list_arguments()": "attr-defined",
    "mx.nd.relu(x).shap": "attr-defined",
    "mx.nd.rellu(x)": "attr-defined",
    "mx.sym.Convolve(s)": "attr-defined",
    "mx.nd.contrib.box_nmss(x)": "attr-defined",
    "mx.sym.linalg.gemm3(s, s)": "attr-defined",
    "mx.nd.random.gaussian()": "attr-defined",
    "mx.sym._internal._plus_skalar(s)": "attr-defined",
    "x.sum(axes=1)": "call-arg",
    "mx.sym.FullyConnected(s, num_hiden=3)": "call-arg",
    "mx.sym.relu(s, out=x)": "call-arg",
    "mx.nd.relu(s)": "arg-type",
    "mx.nd.softmax(x, axis=0.5)": "arg-type",
}


def test_the_stubs_are_current():
    generator = runpy.run_path(str(ROOT / "docs/operator_stubs.py"))
    written = {path: path.read_text() for path in generator["FOLDER"].glob("[a-z]*.pyi")}
    assert written == generator["stubs"](), "Run `make docs`."


def names_at_run_time():
    for space in ("nd", "sym"):
        for part in ("", ".contrib", ".linalg", ".random", "._internal"):
            module = eval(f"mx.{space}{part}")
            for name, value in vars(module).items():
                if callable(value) and not name.startswith("__"):
                    yield f"mx.{space}{part}.{name}"
    yield from (f"x.{name}" for name in dir(mx.nd.NDArray) if not name.startswith("_"))


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """mypy's code for each line that it refuses. It runs in the checkout, to share the cache of `make lint`."""
    lines = [*HEAD, *RIGHT, *WRONG, *names_at_run_time()]
    program = tmp_path_factory.mktemp("typed") / "program.py"
    program.write_text("\n".join(lines))
    done = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    found = re.findall(r"program\.py:(\d+): error: .*\[([a-z-]+)\]$", done.stdout, re.MULTILINE)
    return {lines[int(number) - 1]: code for number, code in found}


def test_mypy_refuses_the_mistakes_and_nothing_else(errors):
    assert errors == WRONG


def test_what_mypy_accepts_runs():
    exec("\n".join(HEAD + RIGHT), {})
