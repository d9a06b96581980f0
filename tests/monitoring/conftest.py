import pytest

from tests.monitoring.service import idle_service


@pytest.fixture
def service(tmp_path):
    with idle_service(tmp_path) as started:
        yield started
