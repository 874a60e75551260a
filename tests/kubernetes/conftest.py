import pytest

from tests.kubernetes.control_plane import any_cluster


def pytest_collection_modifyitems(items):
    """The first test also waits for the tools to install, and for an API server that may be emulated."""
    for item in items:
        if item.path.parent.name == "kubernetes":
            item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="session")
def kube():
    with any_cluster() as cluster:
        yield cluster
