import pytest

from tests.hosts.network import why_not_here


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "hosts":
            item.add_marker(pytest.mark.hosts)


@pytest.fixture(scope="package", autouse=True)
def needs_namespaces():
    if reason := why_not_here():
        pytest.skip(reason)
