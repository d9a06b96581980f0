import os
from pathlib import Path

import pytest

import oarlock_mx as mx
from tests.oracle.bridge import Oracle
from tests.support.compare import assert_close


def pytest_itemcollected(item):
    item.add_marker("oracle")


@pytest.fixture(scope="session")
def mxnet():
    """`mxnet(function, *args)` runs `function(mx, *args)` under MXNet 1.9.1."""
    python = Path(os.environ.get("ORACLE_PYTHON", Path(__file__).parents[2] / ".venv-oracle/bin/python"))
    if not python.exists():
        pytest.fail(f"MXNet's Python is not at {python}. `make test-oracle` installs it.")
    oracle = Oracle(python)
    yield oracle
    oracle.close()


@pytest.fixture
def agree(mxnet):
    """`agree(function, *args)` runs it under Oarlock and under MXNet, and compares what it returns."""

    def check(function, *args, tolerance=1e-5):
        assert_close(function(mx, *args), mxnet(function, *args), tolerance)

    return check
