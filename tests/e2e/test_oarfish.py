"""Oarfish through its routes, with the scheduler and the API beside it, on two partitions."""

import json
import signal

import httpx
import pytest
from standardwebhooks import Webhook

from shoal.messages.topics import AGENDAS, OARFISH, OARFISH_ANSWERS
from tests.support.kafka import read_messages
from tests.support.names import fresh
from tests.support.receiver import HANG, Receiver, envelope, write_certificate
from tests.support.waiting import eventually

CONFIG = """
[kafka]
partitions = 2
[webhooks]
allow = ["127.0.0.1/32"]
first_retry_seconds = 0.05
give_up_after_seconds = 1
timeout_seconds = 120
drain_seconds = 120
"""


@pytest.fixture(scope="module")
def trusted(tmp_path_factory):
    return write_certificate(tmp_path_factory.mktemp("tls") / "trusted.pem")


@pytest.fixture(scope="module")
def system(start_module_shoal, trusted):
    return start_module_shoal(
        CONFIG, ["oarfish", "scheduler", "agenda-api"], environment={"SSL_CERT_FILE": str(trusted)}
    )


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def job():
    return fresh("job")


def oarfish_as(system, token):
    return system.client(token, system.connection["oarfish"])


@pytest.fixture(scope="module")
def acme(system):
    return oarfish_as(system, system.new_token("acme")["token"])


@pytest.fixture(scope="module")
def globex(system):
    return oarfish_as(system, system.new_token("globex")["token"])


def subscribe(client, job, url, status="COMPLETED"):
    reply = client.post(f"/subscribe/{job}/{status}", json={"url": url})
    assert (reply.status_code, reply.text) == (200, "OK")


def notify(client, job, state="COMPLETED", **more):
    reply = client.post("/notify", content=envelope(job, state, **more), headers={"Content-Type": "text/plain"})
    assert reply.status_code == 200, reply.text


def triggers_of(client, job):
    return [trigger for trigger in map(json.loads, client.get("/triggers").json()) if trigger["job"] == job]


def delivery_of(system, subject_id, state):
    def found():
        return system.http.get("/deliveries", params={"subjectId": subject_id, "state": state}).json()["all"]

    return system.http.get(f"/deliveries/{eventually(found)[0]['id']}").json()["all"][0]


def test_a_notification_becomes_one_webhook_that_the_standard_library_verifies(acme, receiver, job):
    subscribe(acme, job, f"{receiver.url}/done", "complete")
    notify(acme, job, "PROGRESSING")
    assert acme.get(f"/status/{job}").status_code == 404
    assert triggers_of(acme, job) == [{"job": job, "trigger": "COMPLETED", "url": f"{receiver.url}/done"}]
    for state in ("COMPLETED", "COMPLETED", "PROGRESSING", "ERROR"):
        notify(acme, job, state, file="Größe.mp4")

    (call,) = receiver.wait_for("/done")
    body = Webhook(acme.get("/secret").json()["secrets"][0]).verify(call.body, call.headers)
    assert (body["type"], body["data"]["message"]["file"]) == ("job.completed", "Größe.mp4")
    assert acme.get(f"/status/{job}").text == "COMPLETED"
    eventually(lambda: not triggers_of(acme, job))
    assert len(receiver.calls) == 1


def test_a_job_id_may_hold_any_printable_text(acme, receiver):
    notify(acme, "queue/7 ü?")
    subscribe(acme, "queue%2F7%20ü%3F", f"{receiver.url}/done")
    assert receiver.wait_for("/done")[0].json["data"]["jobId"] == "queue/7 ü?"


def test_sns_is_challenged_and_then_sends_the_token_as_its_password(system, job):
    stranger = oarfish_as(system, "")
    assert stranger.post("/notify", content=envelope(job, "ERROR")).headers["WWW-Authenticate"].startswith("Basic")
    assert stranger.post("/notify", content=envelope(job, "COMPLETED"), auth=("sns", system.token)).text == "OK"
    assert system.oarfish.get(f"/status/{job}").text == "COMPLETED"


def test_a_refusing_receiver_ends_failed_and_is_replayed_without_showing_its_password(system, acme, receiver, job):
    receiver.answers["/done"] = 403
    subscribe(acme, job, receiver.url.replace("//", "//ann:hunter2@") + "/done?token=hunter2")
    notify(acme, job)
    failed = delivery_of(system, job, "failed")
    assert [each["httpStatus"] for each in failed["history"]] == [403] * len(receiver.calls)

    del receiver.answers["/done"]
    assert system.http.post("/deliveries/replay", json={"since": failed["createdTime"]}).is_success
    assert delivery_of(system, job, "delivered")["tries"] == failed["tries"] + 1
    assert {call.headers["webhook-id"] for call in receiver.calls} == {failed["id"]}
    assert receiver.calls[0].headers["authorization"].startswith("Basic")
    public = [read_messages(system.cluster, topic) for topic in (OARFISH.events, OARFISH_ANSWERS, AGENDAS.events)]
    assert "hunter2" not in f"{public} {failed} {system.logs()}"


def test_https_is_spoken_only_to_a_trusted_certificate(system, acme, trusted, tmp_path, job):
    with Receiver(trusted) as good, Receiver(write_certificate(tmp_path / "unknown.pem")) as bad:
        for receiver in (good, bad):
            subscribe(acme, job, f"{receiver.url}/done")
        notify(acme, job)
        good.wait_for("/done")
        assert "is not trusted" in delivery_of(system, job, "failed")["error"]
        assert bad.calls == []


def test_retry_after_puts_off_the_next_try(system, acme, receiver, job):
    receiver.answers["/busy"] = 429, {"Retry-After": "3600"}
    subscribe(acme, job, f"{receiver.url}/busy")
    notify(acme, job)
    assert delivery_of(system, job, "failed")["tries"] <= 2  # the first, and the last before giving up


def test_a_receiver_that_hangs_holds_up_no_other(acme, receiver, job):
    with Receiver() as dead:
        dead.answers = {f"/{number}": HANG for number in range(70)}
        for path in dead.answers:
            subscribe(acme, job, dead.url + path)
        subscribe(acme, job, f"{receiver.url}/done")
        notify(acme, job)
        receiver.wait_for("/done")
        eventually(lambda: len(dead.calls) == 64)
        dead.released.set()
        eventually(lambda: not triggers_of(acme, job))


BAD_REQUESTS = {
    "not JSON": ("/notify", b"{", 400),
    "not UTF-8": ("/notify", b"\xff", 400),
    "larger than": ("/notify", b" " * ((2 << 20) + 1), 413),
    "can never come": ("/subscribe/job/PROGRESSING", b'{"url": "https://receiver.example"}', 400),
    "did you mean 'COMPLETED'": ("/subscribe/job/completted", b'{"url": "https://receiver.example"}', 400),
    "http://": ("/subscribe/job/ERROR", b'{"url": "ftp://receiver.example"}', 400),
    "`url`": ("/subscribe/job/ERROR", b"{}", 400),
    "the body is not JSON": ("/subscribe/job/ERROR", b"url=x", 400),
    "[webhooks] allow": ("/subscribe/never-notified/ERROR", b'{"url": "http://127.0.0.2/"}', 422),
    "job id": (f"/subscribe/{'x' * 300}/ERROR", b'{"url": "https://receiver.example"}', 400),
    "/openapi.json": ("/subscribe", b"", 404),
}


@pytest.mark.parametrize("cause", BAD_REQUESTS)
def test_bad_input_is_refused_with_its_cause(acme, cause):
    path, body, status = BAD_REQUESTS[cause]
    reply = acme.post(path, content=body)
    assert (reply.status_code, cause in reply.text) == (status, True), reply.text


def test_every_route_is_closed_to_whoever_is_not_the_customer(system, acme, globex, receiver, job):
    routes = {  # and the status that a read-only token gets
        ("post", "/notify"): 403,
        ("post", "/subscribe/{jobId}/{status}"): 403,
        ("get", "/status/{jobId}"): 200,
        ("get", "/triggers"): 200,
        ("get", "/secret"): 403,
        ("get", "/metrics"): 403,
    }
    paths = acme.get("/openapi.json").json()["paths"]
    assert {(method, path) for path in paths for method in paths[path]} == routes.keys()
    notify(acme, job)
    reader = oarfish_as(system, system.new_token("acme", readOnly=True)["token"])
    worker = oarfish_as(system, system.new_token(operationTypes=["encode"])["token"])
    doomed = system.new_token("acme")
    revoked = oarfish_as(system, doomed["token"])
    assert revoked.get("/triggers").is_success
    system.http.delete(f"/token/{doomed['id']}")
    eventually(lambda: not revoked.get("/triggers").is_success)

    callers = [oarfish_as(system, ""), oarfish_as(system, "guess"), revoked, globex, worker, reader]
    for (method, path), as_reader in routes.items():
        url = path.format(jobId=job, status="COMPLETED") + "?customerId=acme"
        body = envelope(job, "ERROR") if path == "/notify" else json.dumps({"url": receiver.url})
        statuses = [caller.request(method, url, content=body).status_code for caller in callers]
        assert statuses == [401, 401, 401, 403, 403, as_reader], path


def test_customers_with_the_same_job_id_never_meet(system, acme, globex, receiver, job):
    subscribe(acme, job, f"{receiver.url}/acme")
    assert triggers_of(globex, job) == []
    notify(globex, job, "ERROR")
    assert acme.get(f"/status/{job}").text == acme.get("/status/unheard-of").text
    notify(acme, job)
    receiver.wait_for("/acme")
    assert (acme.get(f"/status/{job}").text, globex.get(f"/status/{job}").text) == ("COMPLETED", "ERROR")
    assert acme.get("/secret").json()["secrets"] != globex.get("/secret").json()["secrets"]
    assert acme.get("/secret").json() == system.oarfish.get("/secret?customerId=acme").json()


def awaiting(payload, **params):
    return {
        "customerId": "acme",
        "params": params,
        "operations": [{"name": "job", "type": "awaitJob", "payload": payload}],
    }


def start_waiting(system, job, **params):
    agenda_id = system.http.post("/agenda", json=awaiting({"jobId": job}, **params)).json()["all"][0]["id"]

    def operations():
        return system.http.get(f"/progress/agenda/{agenda_id}").json()["all"][0]["operationProgress"]

    eventually(lambda: [each["processingState"] for each in operations()] == ["EXECUTING"])
    return agenda_id


def ending_of(system, agenda_id):
    return system.http.get(f"/progress/agenda/{agenda_id}?wait=60").json()["all"][0]


def test_await_job_fails_with_the_jobs_error_and_the_agenda_calls_back(system, acme, globex, receiver, job):
    agenda_id = start_waiting(system, job, callbackUrl=f"{receiver.url}/ended")
    notify(globex, job)
    notify(system.oarfish, job, "ERROR", messageDetails="no video stream")
    assert "no video stream" in json.dumps(ending_of(system, agenda_id))
    (call,) = receiver.wait_for("/ended")
    body = Webhook(acme.get("/secret").json()["secrets"][0]).verify(call.body, call.headers)
    assert (body["type"], body["data"]["agendaId"]) == ("agenda.failed", agenda_id)


def test_await_job_can_be_cancelled(system, job):
    agenda_id = start_waiting(system, job)
    system.http.post(f"/agenda/{agenda_id}/cancel")
    assert ending_of(system, agenda_id)["processingStateMessage"] == "cancelled"


def test_await_job_without_a_job_id_is_refused(system):
    reply = system.http.post("/agenda", json=awaiting({"job": "7"}))
    assert (reply.status_code, "payload.jobId" in reply.text) == (422, True)


def test_await_job_fails_on_a_bad_job_id_from_a_reference(system):
    agenda = awaiting({"jobId": "@<start.out>"})
    agenda["operations"].append({"name": "start", "type": "residentSample", "payload": {"resultPayload": {"id": 7}}})
    assert "payload.jobId: a job id is needed" in system.run(agenda)["reason"]


def test_a_kill_loses_nothing_and_repeats_only_what_was_in_mid_delivery(system, acme, receiver, job):
    secret = acme.get("/secret").json()
    agenda_id = start_waiting(system, f"{job}-later")
    subscribe(acme, f"{job}-later", f"{receiver.url}/later")
    receiver.answers["/midway"] = HANG
    for path in ("/before", "/midway"):
        subscribe(acme, job, receiver.url + path)
    notify(acme, job)
    receiver.wait_for("/midway")
    eventually(lambda: len(triggers_of(acme, job)) == 1)

    del receiver.answers["/midway"]
    system.restart("oarfish")
    notify(acme, f"{job}-later")
    assert ending_of(system, agenda_id)["processingStateMessage"] == "succeeded"
    first, second = receiver.wait_for("/midway", 2)
    assert (first.headers["webhook-id"], first.body) == (second.headers["webhook-id"], second.body)
    assert len(receiver.wait_for("/later")) == len(receiver.calls_to("/before")) == 1
    assert acme.get("/secret").json() == secret


def test_any_replica_answers_and_a_clean_stop_repeats_nothing(system, acme, receiver, job):
    second = system.client(url=system.add("oarfish", {"instance": ""}).url)
    jobs = [f"{job}-{number}" for number in range(12)]
    for each in jobs:
        receiver.answers[f"/{each}"] = HANG
        subscribe(second, each, f"{receiver.url}/{each}")
    assert all(triggers_of(system.oarfish, each) for each in jobs)
    for each in jobs:
        notify(system.oarfish, each)
    eventually(lambda: len(receiver.calls) >= len(jobs))

    for replica in system.replicas["oarfish"]:
        replica.signal(signal.SIGTERM)
    eventually(
        lambda: not any(each.running and each.health().is_success for each in system.replicas["oarfish"]),
        ignoring=httpx.TransportError,
    )
    receiver.released.set()
    system.stop("oarfish", 1)
    system.stop("oarfish", 0)
    system.start("oarfish", 0)
    eventually(lambda: job not in (reply := system.oarfish.get("/triggers")).text and reply.text.endswith("]"))
    assert len(receiver.calls) == len(jobs)
