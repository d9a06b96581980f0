import importlib.util
import os
import shutil
import zlib
from pathlib import Path

import hypothesis
import pytest

import oarlock_mx as mx
from oarlock_workers.cluster import local_ray

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")
# Some tests import ONNX Runtime themselves.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption("--share", default="1/1", help="Run one of several shares of the tests, such as 2/8.")


def pytest_collection_modifyitems(config, items):
    share, shares = map(int, config.getoption("--share").split("/"))
    # Tests of one case go together, since they compile the same kernels.
    items[:] = [item for item in items if zlib.crc32(item.name.split("[")[-1].encode()) % shares == share - 1]


def pytest_configure(config):
    if importlib.util.find_spec("ray") is None:
        return
    # Before any test module imports Ray, which reads its settings then.
    folder = local_ray.make_temp_folder(Path("/tmp"))
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    local_ray.prepare_environment(folder)


@pytest.fixture(scope="session")
def client():
    """One local cluster of four CPU workers, for every test that leaves it standing."""
    import oarlock

    with oarlock.local(workers=4, device="cpu") as shared:
        yield shared


@pytest.fixture(params=["cpu", "gpu"] if mx.context.num_gpus() else ["cpu"])
def ctx(request):
    """Each kind of device that this machine has, as the current context."""
    with mx.Context(request.param) as context:
        yield context


@pytest.fixture(scope="session")
def real_models():
    folder = Path(__file__).resolve().parents[2] / "shared" / "models"
    if not folder.is_dir():
        pytest.skip("published MXNet models are not in ../shared/models")
    return folder
