"""The tests in checks/ run in a process of their own, so that the stand-ins never replace CuPy in this one."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulated_gpu import environment

pytestmark = pytest.mark.simulated
CHECKS = sorted(Path(__file__).with_name("checks").glob("test_*.py"))


@pytest.mark.parametrize("path", CHECKS, ids=lambda path: path.stem)
def test_checks_pass(path):
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", path]
    settings = environment(SIMULATED_GPUS=2, NVIDIA_TF32_OVERRIDE=0)
    result = subprocess.run(command, env=settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_nvrtc_compiles_or_gives_its_log():
    from tests.simulated_gpu.nvrtc import CompileError, compile_for

    assert compile_for('extern "C" __global__ void one(float* x) { *x = 1; }', "sm_80").startswith(b"\x7fELF")
    with pytest.raises(CompileError, match="nowhere"):
        compile_for('extern "C" __global__ void one(float* x) { *x = nowhere; }', "sm_80")
