"""Real systems for tests. tests/support has the same things as context managers, for use outside pytest."""

from contextlib import ExitStack

import pytest

from tests.support.kafka import any_kafka, new_cluster
from tests.support.postgres import any_postgres, new_database
from tests.support.system import Services, System

SHARED_CONFIG = """
[handlers.echo]  # its output is its payload
command = ["sh", "-c", 'printf "shoal:result "; cat "$SHOAL_PAYLOAD_FILE"; echo']
[handlers.fail]
command = ["sh", "-c", "echo it broke; exit 1"]
[handlers.hang]
command = ["sh", "-c", "echo shoal:progress 1 hanging; exec sleep 600"]
[webhooks]
allow = ["127.0.0.0/8"]
"""


@pytest.fixture(scope="session")
def kafka():
    """The librdkafka configuration of the session's broker."""
    with any_kafka() as client:
        yield client


@pytest.fixture
def cluster(kafka):
    """A connected `Cluster` with topics of its own."""
    with new_cluster(kafka) as connected:
        yield connected


@pytest.fixture(scope="session")
def postgres_server():
    with any_postgres() as url:
        yield url


@pytest.fixture
def postgres(postgres_server):
    """The SQLAlchemy URL of an empty database."""
    return new_database(postgres_server)


@pytest.fixture(scope="session")
def shoal(kafka):
    """All five services with SHARED_CONFIG. Use ids of your own, and neither stop nor limit anything."""
    with Services(kafka, SHARED_CONFIG) as system:
        yield system


def _starter(kafka):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Services(kafka, *arguments, **options))


@pytest.fixture
def start_shoal(kafka):
    """`start_shoal(config, services, files, environment)` gives running `Services`, until the test ends."""
    yield from _starter(kafka)


@pytest.fixture(scope="module")
def start_module_shoal(kafka):
    """As `start_shoal`, for a module's own fixture."""
    yield from _starter(kafka)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Show the services' logs beside a failure."""
    report = yield
    if report.failed:
        for system in System.running:
            report.sections.append((f"logs of {system.folder.name}", system.logs()[-6000:]))
    return report
