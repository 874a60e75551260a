"""Local processes and the `http` operation, through the whole system."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from shoal.messages.topics import TOPICS
from tests.support.processes import alive
from tests.support.submitted import submit
from tests.support.waiting import eventually

CONFIG = r"""
[launcher]
concurrency = 3
stop_grace_seconds = 0.3
drain_seconds = 0.3

[handlers.sh]  # its payload is a script, as one JSON string without escapes
command = ["sh", "-c", 'eval "$(sed -e "s/^.//" -e "s/.$//" "$SHOAL_PAYLOAD_FILE")"']
environment = { GREETING = "hello" }
no_retry_exit_codes = [65]

[handlers.echo]
command = ["sh", "-c", 'printf "shoal:result "; cat "$SHOAL_PAYLOAD_FILE"; cut -c-200 "$SHOAL_PAYLOAD_FILE" >&2']

[handlers.absent]
command = ["no-such-program"]

[webhooks]
allow = ["127.0.0.1/32"]
"""
FAMILY = "trap '' TERM; sleep 600 & echo $$ $! > $SHOAL_WORKSPACE/pids; echo shoal:progress 1 started; wait"


@pytest.fixture(scope="module")
def shoal(start_module_shoal, kafka):
    environment = {"OWN_SETTING": "kept", "OTEL_EXPORTER_OTLP_HEADERS": "x=y", "COPY": "the-operators-token"}
    config = f'token = "the-operators-token"\n{CONFIG}'
    system = start_module_shoal(config, ["agenda-api", "scheduler", "pod-launcher"], environment=environment)
    (system.data / "secrets/acme").mkdir(parents=True)
    (system.data / "secrets/acme/KEY").write_text("named-secret\n")
    yield system
    assert "Traceback" not in system.logs("pod-launcher")


@pytest.fixture(scope="module")
def server():
    """Answers /503,200 with each of those statuses in turn, and repeats what it was sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            seen = started.requests.setdefault(self.path, [])
            seen.append(dict(self.headers) | {"time": time.time()})
            reply = json.dumps({"body": body, "from": self.headers["X-From"]}).encode()
            self.send_response(int(self.path[1:].split(",")[len(seen) - 1]))
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(reply),
                "Retry-After": 1,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as started:
        started.url, started.requests = f"http://127.0.0.1:{started.server_port}", {}
        threading.Thread(target=started.serve_forever, args=(0.05,), daemon=True).start()
        yield started
        started.shutdown()


def workspace(shoal, agenda):
    return shoal.data / "workspaces" / agenda.progress_id


def family(shoal, agenda):
    agenda.says("started")
    return [psutil.Process(int(pid)) for pid in (workspace(shoal, agenda) / "pids").read_text().split()]


def test_a_handler_gets_the_contracts_variables_and_none_of_shoals_secrets(shoal):
    agenda = submit(
        shoal,
        "sh",
        "env; echo $SHOAL_IDEMPOTENCY_KEY >> $SHOAL_WORKSPACE/keys; [ $SHOAL_ATTEMPT = 2 ]",
        maximumAttempts=2,
    )
    agenda.output()
    variables = dict(line.split("=", 1) for line in agenda.log() if "=" in line)

    assert (variables["GREETING"], variables["OWN_SETTING"], variables["PWD"]) == (
        "hello",
        "kept",
        str(shoal.folder.resolve()),
    )
    assert not variables.keys() & {"SHOAL_SETTINGS", "SHOAL_TEST_KAFKA", "OTEL_EXPORTER_OTLP_HEADERS", "COPY"}
    first, second = (workspace(shoal, agenda) / "keys").read_text().split()
    assert first == second


def test_4_mib_cross_whole(shoal):
    payload = {"data": "é" * ((2 << 20) - 10)}

    assert submit(shoal, "echo", payload).output() == payload


@pytest.mark.parametrize(
    ("kind", "script", "attempts", "error", "tail"),
    [
        ("sh", "echo one; echo two >&2; exit 3", 2, "the handler exited with code 3", "one\ntwo"),
        ("sh", "exit 65", 1, "the handler exited with code 65", ""),
        ("sh", "kill -SEGV $$", 2, "the handler was killed by signal 11", ""),
        ("sh", "echo shoal:result junk", 2, "the handler's result is not JSON", "shoal:result junk"),
        ("absent", "", 2, "cannot start no-such-program: no such program on the PATH", ""),
        ("echo", "@<secret.NONE>", 2, "customer 'acme' has no secret 'NONE'", ""),
    ],
)
def test_failures_say_why(shoal, kind, script, attempts, error, tail):
    failures = submit(shoal, kind, script, maximumAttempts=2).failures()

    assert len(failures) == attempts and failures[-1].error.startswith(error) and failures[-1].log_tail == tail


def test_what_a_handler_leaves_running_is_killed_and_holds_nothing_up(shoal):
    pid = submit(shoal, "sh", "sleep 600 & echo shoal:result $!").output()

    eventually(
        lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE,
        ignoring=psutil.Error,
    )


def test_cancel_and_time_out_kill_the_whole_group(shoal):
    cancelled = submit(shoal, "sh", FAMILY)
    processes = family(shoal, cancelled)
    shoal.http.post(f"/agenda/{cancelled.id}/cancel").raise_for_status()
    eventually(lambda: not alive(processes))

    assert [attempt.end for attempt in submit(shoal, "sh", FAMILY, timeoutSeconds=0.2).failures()] == ["timed out"]


def test_no_more_run_at_once_than_the_concurrency_even_after_quick_ones(shoal):
    submit(shoal, "sh", "true", count=100).outputs()
    script = "cd $SHOAL_WORKSPACE; touch $$; sleep 0.3; echo shoal:result $(ls | wc -l); rm $$"
    agenda = submit(shoal, "sh", script, count=9)

    assert 2 <= max(agenda.outputs()) <= 3 and agenda.progress()["attemptsCompleted"] == 1


def test_a_workspace_goes_with_its_agenda(shoal):
    agenda = submit(shoal, "sh", "mkdir $SHOAL_WORKSPACE/a; touch $SHOAL_WORKSPACE/a/b")
    agenda.output()
    assert (workspace(shoal, agenda) / "a/b").exists()

    shoal.http.delete(f"/agenda/{agenda.id}").raise_for_status()
    eventually(lambda: not workspace(shoal, agenda).exists())


def test_a_named_secret_reaches_the_handler_and_never_kafka(shoal, server):
    echoed = submit(shoal, "echo", {"note": "it is @<secret.KEY>"})
    called = submit(shoal, "http", {"url": f"{server.url}/201", "body": "", "headers": {"X-From": "@<secret.KEY>"}})
    assert (echoed.output(), called.output()["responseJson"]["from"]) == ({"note": "it is ***"}, "***")
    assert server.requests["/201"][0]["X-From"] == "named-secret"
    assert "has no secret" in submit(shoal, "echo", "@<secret.KEY>", customer="other").failures()[0].error

    values = [
        record.value() or b"" for topic in TOPICS for run in shoal.cluster.read_to_end(topic, 0) for record in run
    ]
    assert any(b"it is ***" in value for value in values) and not any(b"named-secret" in value for value in values)


def test_http_retries_a_passing_status_with_the_same_key_after_the_pause_it_asks_for(shoal, server):
    agenda = submit(shoal, "http", {"url": f"{server.url}/503,200", "body": {"a": 1}}, maximumAttempts=2)
    output, (failure,) = agenda.output(), agenda.failures()

    assert (output["responseCode"], output["responseJson"]["body"]) == (200, '{"a":1}')
    assert failure.error == "127.0.0.1 answered 503"
    first, second = server.requests["/503,200"]
    assert second["time"] - first["time"] > 0.9 and first["Idempotency-Key"] == second["Idempotency-Key"]


def test_http_does_not_retry_what_cannot_change(shoal, server):
    (refused,) = submit(shoal, "http", {"url": f"{server.url}/404", "body": "why"}, maximumAttempts=3).failures()
    accepted = submit(shoal, "http", {"url": f"{server.url}/410", "body": "", "acceptStatuses": [410]})

    assert refused.error == "127.0.0.1 answered 404" and "why" in refused.log_tail
    assert accepted.output()["responseCode"] == 410


def test_http_reaches_no_private_address_that_is_not_allowed(shoal, server):
    shoal.stop("pod-launcher")
    strict = shoal.add("pod-launcher", {"webhooks": {"allow": []}})
    try:
        (refused,) = submit(shoal, "http", {"url": f"{server.url}/200", "body": ""}, maximumAttempts=3).failures()
    finally:
        strict.stop()
        shoal.start("pod-launcher")

    assert "[webhooks] allow" in refused.error and "/200" not in server.requests


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_handlers_die_with_their_launcher_and_the_attempt_is_lost_not_failed(shoal, end):
    agenda = submit(shoal, "sh", f"[ $SHOAL_ATTEMPT = 2 ] && exit; {FAMILY}")
    processes = family(shoal, agenda)
    payloads = Path(processes[0].environ()["SHOAL_PAYLOAD_FILE"]).parent

    getattr(shoal, end)("pod-launcher")
    eventually(lambda: not alive(processes) and not payloads.exists())
    shoal.start("pod-launcher")

    assert agenda.output() == {} and [attempt.end for attempt in agenda.failures()] == ["lost"]


def test_a_handler_may_not_take_a_built_ins_name(shoal):
    replica = shoal.add("pod-launcher", {"handlers": {"sleep": {"command": ["true"]}}}, wait=False)

    assert replica.popen.wait(120) == 2 and "[handlers.sleep] has the name of a built-in" in replica.logs()
