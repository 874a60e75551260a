"""Agendas on a `shoal worker`."""

import json

import pytest

from shoal.domain.settings import MIB
from shoal.messages.topics import TOPICS
from tests.support.waiting import eventually


def run(client, *operations):
    named = [{"name": f"op{number}"} | operation for number, operation in enumerate(operations)]
    return client.wait(client.submit({"customerId": "acme", "operations": named}).id, timeout_seconds=90)


def logged(client, progress, text):
    """The agenda's log, once it has that text."""
    return eventually(lambda: text in (log := "\n".join(line.text for line in client.logs(progress.id))) and log)


def test_async_and_plain_functions_feed_one_another(client):
    progress = run(
        client,
        {"type": "inc", "payload": {"n": "@<item>"}, "params": {"forEach": list(range(1000))}},
        {"type": "echo", "payload": {"n": "@<op0.out::/999/n>", "text": "naïve 🐟"}},
    )
    assert progress.outputs == {"op0": [{"n": n + 1} for n in range(1000)], "op1": {"n": 1000, "text": "naïve 🐟"}}


def test_a_function_may_use_a_process_pool(client):
    progress = run(client, {"type": "forking", "payload": [-1, 2]}, {"type": "forking", "payload": "@<op0.out>"})
    assert progress.outputs == {"op0": [1, 2], "op1": [1, 2]}


def test_an_exception_is_retried_with_the_same_key(client, tmp_path):
    progress = run(client, {"type": "flaky", "payload": {"keys": str(tmp_path / "keys")}})
    assert progress.outputs == {"op0": ["acme", progress.agenda_id, "op0"]}
    first, second = (tmp_path / "keys").read_text().split()
    assert first == second
    assert 'raise ConnectionError("not yet")' in logged(client, progress, "ConnectionError: not yet")


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("refuse", "no such video"), ("unserialisable", "result is not JSON"), ("repeat", "limits.payload_bytes")],
)
def test_some_failures_are_not_retried(client, kind, reason):
    (operation,) = run(client, {"type": kind, "payload": {"times": 4 * MIB - 1}}).operation_progress
    assert (operation.state, operation.attempt_count) == ("failed", 1)
    assert reason in operation.reason


def test_payloads_and_outputs_of_four_mebibytes(client):
    echo = {"type": "echo", "payload": "@<op0.out>"}
    progress = run(client, {"type": "repeat", "payload": {"times": 4 * MIB - 2}}, echo, echo, echo)
    assert progress.state == "succeeded", progress.reason
    assert len(client.operation(progress.id, "op3").output) == 4 * MIB - 2


def test_a_log_ends_at_its_limit_and_the_work_goes_on(client):
    progress = run(client, {"type": "chatter", "payload": {"lines": 3000}})
    assert progress.state == "succeeded", progress.reason
    assert logged(client, progress, "limits.log_bytes").endswith("it is over limits.log_bytes]")


def test_secrets_reach_the_function_and_no_log_or_error(client):
    payload = {"password": "hunter2-opensesame", "text": "hunter2-opensesame", "fails": True}
    progress = run(client, {"type": "tell", "payload": payload, "params": {"maximumAttempts": 1}})
    assert "ValueError: *** was refused" in progress.operation_progress[0].reason
    log = logged(client, progress, "ValueError")
    assert "logging in with ***" in log
    assert "hunter2" not in log + repr(progress)


def test_a_named_secret_is_filled_in_and_never_enters_kafka(system, client):
    (store := system.data / "secrets/acme").mkdir(parents=True)
    (store / "DATABASE").write_text("swordfish-4711\n")
    tell = {"type": "tell", "params": {"maximumAttempts": 1}}
    told = run(client, tell | {"payload": {"text": "@<secret.DATABASE>", "fails": False}})
    failed = run(client, tell | {"payload": {"text": "@<secret.DATABASE>", "fails": True}})
    missing = run(client, tell | {"payload": {"text": "@<secret.OTHER>", "fails": False}})

    assert told.outputs == {"op0": {"echo": "***", "backwards": "1174-hsifdrows"}}
    assert "has no secret 'OTHER'" in missing.operation_progress[0].reason
    logged(client, failed, "*** was refused")
    cluster = system.cluster
    carriers = [topic for topic in TOPICS if topic.schema in ("Commands", "Logs")]
    places = [(topic, partition) for topic in carriers for partition in cluster.partitions_of(topic)]
    written = b"".join(record.value() for place in places for run in cluster.read_to_end(*place) for record in run)
    assert b"1174-hsifdrows" in written
    assert b"swordfish" not in written


def test_the_hatchery_reports_its_workers(client):
    def workers():
        return [worker for replica in client.status() for worker in replica.details.get("workers", ())]

    resident = eventually(lambda: next((worker for worker in workers() if worker["name"] == "resident"), None))
    assert "inc" in resident["types"], json.dumps(resident)
