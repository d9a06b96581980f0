"""The product on the real CuPy, cuBLAS, cuDNN and NCCL: `make test-simulated`."""

import subprocess
import sys

import pytest

from tests import null_gpu
from tests.support.cardless import ROOT

pytestmark = [pytest.mark.simulated, pytest.mark.timeout(1200)]


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/null_gpu/checks/test_*.py")), ids=lambda path: path.stem)
def test_checks_pass(path, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-W", "error::UserWarning", path]
    environment = null_gpu.environment(XDG_CACHE_HOME=tmp_path)
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-5_000:]
