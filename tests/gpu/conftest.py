"""These tests need a GPU. `make gpu-check` runs them on a real one, and `make test-simulated` on a stand-in."""

import pytest

import oarlock_mx as mx
from oarlock_engine.backends.lookup import tuned_backend


@pytest.fixture(autouse=True)
def gpu():
    if not mx.context.num_gpus():
        pytest.skip("there is no GPU")
    with mx.gpu() as context:
        yield context._device


@pytest.fixture
def simulation(gpu):
    if not hasattr(gpu.xp, "simulation"):
        pytest.skip("it needs the simulated GPU, to count calls or to make a library fail")
    return gpu.xp.simulation


@pytest.fixture
def new_process(tmp_path, monkeypatch):
    """Calling it forgets all that a process knows of kernels. The cache on disk starts empty, and stays."""
    from oarlock_engine.backends.cuda import cublas_lt, cudnn

    def forget():
        tuned_backend.cache_clear()
        for cached in (cudnn.product, cublas_lt.biased_product, cublas_lt.relu_keeps_nan):
            cached.cache_clear()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    forget()
    yield forget
    forget()
