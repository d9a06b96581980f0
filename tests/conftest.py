from pathlib import Path

import hypothesis
import pytest

import oarlock_mx as mx

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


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
