"""What `check_op` says that CuPy has and lacks, against the real package."""

import numpy as np
import pytest

from oarlock_jobs.custom_ops.checking.pretend_gpu import _NOT_IN_CUPY, _ONLY_IN_CUPY

pytestmark = pytest.mark.simulated


def test_the_names_are_right():
    import cupy

    assert [name for name in _NOT_IN_CUPY if hasattr(cupy, name) or not hasattr(np, name)] == []
    assert [name for name in _ONLY_IN_CUPY if hasattr(np, name) or not hasattr(cupy, name)] == []
