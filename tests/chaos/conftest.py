import resource

import psutil
import pytest

from shoal.local.services import SERVICES
from tests.support.system import Services

MEMORY_CAP_BYTES = 2 << 30
CONFIG = """
[handlers.print]  # a result of so many bytes; its payload is that number
command = ["sh", "-c", 'printf "shoal:result \\"%0$(($(cat "$SHOAL_PAYLOAD_FILE") - 2))d\\"" 0']
[handlers.chatter]  # so many lines of 1,000 bytes
command = ["sh", "-c", 'yes $(printf %0999d 0) | head -n $(cat "$SHOAL_PAYLOAD_FILE")']
[api]
maximum_requests = 200
[hatchery]
streams_per_customer = 5
subscriptions_per_customer = 5
agents_per_customer = 5
components_per_customer = 5
"""


@pytest.fixture(scope="module")
def capped(kafka):
    """A system whose processes each have a cap on memory. None may die, log a stack trace, or log the token."""
    with Services(kafka, CONFIG) as shoal:
        replicas = [shoal.replica(service) for service in SERVICES]
        shoal.processes = {replica.service: psutil.Process(replica.pid) for replica in replicas}
        for process in shoal.processes.values():
            process.rlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
        yield shoal
        for replica in replicas:
            replica.insist_running()
        logs = shoal.logs()
        assert "Traceback" not in logs, logs[-6000:]
        assert shoal.token not in logs
        assert shoal.http.get("/deadletters").json()["all"] == []
