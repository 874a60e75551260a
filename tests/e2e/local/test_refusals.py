"""What `shoal up` and `shoal serve` say when they cannot start."""

import pytest

from shoal.local.ports import free_ports
from tests.support.system import Services, Up
from tests.support.waiting import eventually


def refusal(system):
    with pytest.raises(RuntimeError, match="exited with 1") as raised, system:
        pass
    (line,) = str(raised.value).splitlines()[1:]
    return line


def test_a_bad_config_key(kafka):
    assert "unknown key 'prot' in [api]" in refusal(Up(kafka, "[api]\nprot = 1"))


def test_a_service_that_finds_its_config_wrong(kafka):
    line = refusal(Up(kafka, '[handlers.http]\ncommand = ["true"]'))
    assert line.startswith("error: pod-launcher: [handlers.http] has the name of a built-in")


def test_a_service_waits_for_a_broker_that_is_away_and_says_so(kafka):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with Services(kafka, services=[]) as system:
        replica = system.add("scheduler", {"kafka": {"client": {"bootstrap.servers": address}}}, wait=False)
        eventually(lambda: f"cannot reach Kafka at {address}" in replica.logs())
        assert "Connection refused" in replica.logs() and len(replica.logs().splitlines()) == 1
        assert (replica.health("/healthz").status_code, replica.health().status_code) == (200, 503)
