"""Submitting, reading and steering agendas over REST."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import jsonschema
import pytest

from shoal.clock import now_ms
from shoal.kafka.codec import codec_for
from shoal.messages.base import DeadLetter
from shoal.messages.commands import SubmitAgenda
from shoal.messages.events import AgendaAccepted
from shoal.messages.topics import AGENDAS, COMMANDS, DEAD_LETTERS
from tests.e2e.api.calls import APPROVAL, SAMPLE, agenda, every_page, items, one, problems
from tests.support.kafka import read_messages, write_messages
from tests.support.names import fresh
from tests.support.receiver import Receiver
from tests.support.waiting import eventually


@pytest.fixture
def http(shoal):
    return shoal.http


def test_a_wait_gives_the_same_progress_as_a_later_get(http, customer):
    second = {"name": "two", "type": "echo", "payload": {"was": "@<only.out::/n>"}, "params": {"mine": "x"}}
    body = agenda(customer, SAMPLE, second, params={"externalId": "e1"}, progressId="ignored", addedTime=5, jobId=None)
    reply = http.post("/agenda?wait=60", json=body, headers={"X-pop-cid": "c-1"})
    posted, progress = one(reply), reply.json()["progress"]
    assert (reply.status_code, reply.json()["cid"]) == (201, "c-1")
    assert posted["progressId"] == progress["id"] != "ignored" and posted["addedTime"] > 5 and "jobId" not in posted
    assert (progress["processingState"], progress["processingStateMessage"]) == ("COMPLETE", "succeeded")
    assert (progress["percentComplete"], progress["externalId"]) == (100, "e1")
    last = progress["operationProgress"][1]
    assert (json.loads(last["resultPayload"]), last["params"]) == ({"was": 1}, {"mine": "x"})

    assert one(http.get(f"/progress/agenda/{posted['id']}")) | {"version": 0} == progress
    assert one(http.get(f"/progress/agenda/{progress['id']}")) == progress
    assert one(http.get(f"/agenda/{posted['id']}")) == posted
    assert one(http.get(f"/progress/operation/{last['id']}")) == last
    assert (
        one(http.get("/progress/operation", params={"byagendaProgressId": progress["id"], "operation": "two"})) == last
    )
    assert [node["needs"] for node in items(http.get(f"/agenda/{posted['id']}/graph"))] == [[], ["only"]]


def test_a_clients_id_makes_the_post_idempotent_and_may_be_a_url(http, customer):
    body = agenda(customer, id=f"http://example.com/{customer}?a=%20é")
    first, again = http.post("/agenda", json=body), http.post("/stage/agenda?wait=60", json=body)
    assert (again.status_code, one(again)) == (201, one(first))
    assert again.json()["progress"]["state"] == "succeeded"
    assert "$.id" in problems(http.post("/agenda", json=body | {"title": "other"}), 409)
    assert one(http.get(f"/agenda/{quote(body['id'], safe='')}")) == one(http.get("/agenda", params={"id": body["id"]}))


def test_a_file_with_a_bom_and_crlf_is_the_same_agenda(http, customer):
    body = agenda(customer, id="saved", title="café")
    saved = json.dumps(body, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig")
    assert one(http.post("/agenda", content=saved)) == one(http.post("/agenda", json=body))


@pytest.mark.parametrize(
    ("content", "status", "path"),
    [
        (b"", 400, "$"),
        (b'{"customerId": "c", ', 400, "$"),
        (b'{"customerId": "\xff"}', 400, "$"),
        (b'{"customerId": "c", "title": "\\ud800"}', 400, "$"),
        (b"[]", 422, "$"),
        (b'{"x":' + b"[" * 100_000, 422, "$"),
        (b'{"customerId": 7, "operations": []}', 422, "$.customerId"),
        (b'{"customerId": "c", "id": [], "operations": [{"name": "a", "type": "t"}]}', 422, "$.id"),
        (b'{"customerId": "c", "operations": [{"name": "a"}]}', 422, "$.operations[0].type"),
        (b" " * (8 << 20) + b"{}", 413, "$"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_body_is_refused_with_its_path(http, content, status, path):
    assert path in problems(http.post("/agenda", content=content), status)


def test_a_body_without_a_length_is_bounded_too(http):
    endless = (b" " * (1 << 20) for _ in range(9))
    assert "limits.request_bytes" in problems(http.post("/agenda", content=endless), 413)["$"]


@pytest.mark.parametrize(
    "query", ["wait=nan", "wait=-1", "limit=0", "cursor=zz", "state=faild", "byLnkId=1", "after=1e3"]
)
def test_a_bad_query_is_refused_by_name(http, query):
    assert list(problems(http.get(f"/agenda?{query}"), 400)) == [f"?{query.partition('=')[0].lower()}"]


def test_a_password_reaches_its_handler_and_no_reply_event_or_log(shoal, customer):
    password = fresh("hunter")
    fetch = {"name": "fetch", "type": "echo", "payload": {"source": {"credentials": {"password": password}}}}
    carried = "@<fetch.out::/source/credentials/password>"
    check = {"name": "check", "type": "echo", "payload": {"word": f"is {carried}"}}
    check["params"] = {"when": {"eq": [carried, "@<twin.out::/password>"]}}
    twin = SAMPLE | {"name": "twin", "payload": {"resultPayload": {"password": password}}}
    reply = shoal.http.post("/agenda?wait=60", json=agenda(customer, fetch, twin, check))
    assert [each["state"] for each in reply.json()["progress"]["operationProgress"]] == ["succeeded"] * 3
    paths = ("/agenda/{}", "/progress/agenda/{}", "/progress/agenda/{}/operations", "/progress/agenda/{}/logs")
    replies = [reply, *(shoal.http.get(path.format(one(reply)["id"])) for path in paths)]
    assert all(each.is_success and password not in each.text for each in replies)
    assert password not in repr(read_messages(shoal.cluster, AGENDAS.events)) + shoal.logs()


def test_lists_filter_and_page_newest_first(http, customer):
    link, stored = fresh("link"), {"doNotRun": True}
    bodies = [
        agenda(customer, id=f"a{n}", linkId=link if n % 2 else None, title=f"Épisode {n}", params=stored)
        for n in range(5)
    ]
    posted = [one(http.post("/agenda", json=body)) for body in bodies]
    ran = http.post("/agenda?wait=60", json=agenda(customer, id="a5", cid=link, params={"doNotRun": "false"}))
    posted.append(one(ran))
    newest_first = [each["id"] for each in sorted(posted, key=lambda it: (it["addedTime"], it["progressId"]))][::-1]

    def ids(path="/agenda", **query):
        found = every_page(http, path, **{"byCustomerId": customer, "limit": 2} | query)
        return [each.get("agendaId", each["id"]) for each in found]

    assert ids() == ids("/progress/agenda") == newest_first
    assert ids(byLinkId=link) == ids("/v1/pop/agenda", bylinkId=link) == ["a3", "a1"]
    assert ids(byCid=link) == ids(state="succeeded,failed") == ids(byProcessingState="COMPLETE") == ["a5"]
    assert ids(byId="a2") == ids(search="éPISODE 2") == ids(byTitle="Épisode 2") == ["a2"]
    assert ids(after=posted[-1]["addedTime"] + 1) == ids(before=posted[0]["addedTime"]) == []
    assert http.get("/agenda", params={"byCustomerId": customer, "bycount": "true"}).json()["count"] == 6
    assert one(http.get("/agenda", params={"byCid": link, "byfields": "id,cid"})) == {"id": "a5", "cid": link}
    summed = http.post("/progress/agenda/service", json={"linkId": link}).json()
    assert (len(summed["progressList"]), summed["processingState"], summed["processingPercent"]) == (2, "WAITING", 0)


def test_pops_clients_get_failures_inside_a_200(http, customer):
    refused = http.post("/dev/pop/agenda", json={"customerId": customer}, headers={"X-pop-cid": "c-2"})
    error = refused.json()["errorResponse"]
    assert (refused.status_code, error["responseCode"]) == (200, 422)
    assert (error["title"], error["correlationId"]) == ("ValidationException", "c-2")
    assert items(http.get("/dev/pop/agenda/none")) == items(http.delete("/dev/pop/agenda?id=none")) == []
    assert http.get("/dev/agenda/none").status_code == 404
    assert http.put("/dev/pop/agenda/a", json={}).status_code == http.put("/agenda", json={}).status_code == 405
    assert http.get("/dev/pop/agenda/service/run").json()["errorResponse"]["responseCode"] == 400

    assert http.post("/dev/pop/agenda?wait=60", json=agenda(customer)).status_code == 200
    listing = f"/dev/pop/progress/agenda?bycustomerId={customer}"
    assert len(one(http.get(listing))["operationProgress"]) == 1
    assert one(http.get(f"{listing}&byfields=processingState")) == {"processingState": "COMPLETE"}
    assert list(one(http.get(f"{listing}&byfields=operationProgress"))) == ["operationProgress"]
    operations = f"/dev/pop/progress/operation?byagendaProgressId={one(http.get(listing))['id']}&bycount=true"
    counts = [http.get(f"{operations}&byprocessingState={state}").json()["count"] for state in ("COMPLETE", "WAITING")]
    assert counts == [1, 0]


def test_pops_clients_find_reset_operations_pending_under_either_path(http, customer):
    made = one(http.post("/dev/pop/agenda?wait=60", json=agenda(customer)))
    one(http.post("/dev/pop/agenda/service/rerun", json={"agendaId": made["id"], "params": ["skipExecution"]}))
    for path in ("/dev/pop/progress/operation", "/dev/pop/progress/agenda/operation"):
        listed = one(http.get(path, params={"byagendaProgressId": made["progressId"]}))
        assert (listed["processingState"], listed["processingStateMessage"]) == ("WAITING", "pending")
        assert one(http.get(f"{path}/{listed['id']}")) == listed


def test_a_template_run_that_lacks_a_value_is_a_400_for_pops_clients(http, customer):
    template = {"customerId": customer, "agenda": agenda(customer, title="@<pop.payload::/title>")}
    run = {"agendaTemplateId": one(http.post("/agendatemplate", json=template))["id"], "payload": "{}"}
    assert "finds nothing" in problems(http.post("/agenda/service/run", json=run), 422)["$.agenda.title"]
    assert http.post("/dev/pop/agenda/service/run", json=run).json()["errorResponse"]["responseCode"] == 400


def test_a_bad_number_in_the_query_is_quoted(http):
    assert problems(http.get("/agenda?bylimit=ten"), 400) == {"?bylimit": "must be a whole number from 1 up, not 'ten'"}


def test_pause_approve_rerun_cancel_and_delete(http, customer):
    name = one(http.post("/agenda", json=agenda(customer, APPROVAL)))["id"]
    assert one(http.get("/approvals", params={"customerId": customer}))["operation"] == "ask"
    assert one(http.post(f"/agenda/{name}/pause"))["state"] == "paused"
    assert one(http.post(f"/agenda/{name}/resume"))["state"] != "paused"
    assert http.post(f"/agenda/{name}/rerun").status_code == 409
    assert one(http.get(f"/progress/agenda/{name}?wait=0.05"))["processingState"] != "COMPLETE"

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(http.get, f"/progress/agenda/{name}?wait=60")
        one(http.post(f"/agenda/{name}/approve", json={"by": "dana"}))
        assert one(waiting.result())["operationProgress"][0]["resultPayload"] == '{"by":"dana"}'
    assert items(http.get("/approvals", params={"customerId": customer})) == []

    assert http.post("/agenda/service/rerun", json={"agendaId": name, "params": ["resetAl"]}).status_code == 422
    assert one(http.post("/agenda/service/rerun", json={"agendaId": name, "params": ["resetAll"]}))["run"] == 2
    one(http.post(f"/agenda/{name}/cancel"))
    assert one(http.get(f"/progress/agenda/{name}?wait=60"))["processingStateMessage"] == "cancelled"
    assert one(http.delete(f"/agenda/{name}"))["id"] == name
    assert http.get(f"/progress/agenda/{name}").status_code == 404


def test_a_large_agenda_is_watched_by_its_changes_and_read_whole(http, customer):
    each = SAMPLE | {"payload": {"resultPayload": {"n": "@<index>", "pad": "x" * 200}}}
    each |= {"params": {"forEach": list(range(2500)), "dependsOn": "ask"}}
    name = one(http.post("/agenda", json=agenda(customer, APPROVAL, each)))["id"]
    path, states, version, has_ended = f"/progress/agenda/{name}/operations", {}, 0, False
    while not has_ended:
        progress = http.get(path, params={"since": version, "wait": 60, "limit": 1}).json()["progress"]
        states |= {it["operation"]: it["state"] for it in every_page(http, path, since=version, limit=1000)}
        if not version:
            one(http.post(f"/agenda/{name}/approve"))
        version, has_ended = progress["version"], progress["processingState"] == "COMPLETE"
    assert len(states) == 2502 and set(states.values()) == {"succeeded"}
    assert [it["operation"] for it in every_page(http, path, parent=-1)] == ["ask", "only"]
    assert [it["operation"] for it in one(http.get(f"/progress/agenda/{name}"))["operationProgress"]] == [
        it["operation"] for it in every_page(http, path, limit=1000)
    ]


def test_logs_are_followed_filtered_and_removed_with_their_agenda(http, customer):
    def failing(name, **params):
        return {"name": name, "type": "fail", "params": {"maximumAttempts": 2, "retryDelaySeconds": 0, **params}}

    name = one(http.post("/agenda", json=agenda(customer, failing("a"), failing("b", runOn="always", forEach=[1]))))[
        "id"
    ]
    path, seen, page = f"/progress/agenda/{name}/logs", [], {"next": "", "ended": False}
    while not page["ended"]:
        page = http.get(path, params={"cursor": page["next"], "wait": 60, "limit": 1}).json()
        seen += [(line["operation"], line["attempt"], line["text"]) for line in page["all"]]
    assert seen == [(operation, attempt, "it broke") for operation in ("a", "b[0]") for attempt in (1, 2)]
    assert one(http.get(path, params={"operation": "b", "attempt": 2}))["operation"] == "b[0]"
    failed = one(http.get(f"/progress/agenda/{name}"))["operationProgress"][0]
    assert [attempt["end"] for attempt in failed["attempts"]] == ["failed", "failed"]
    assert "it broke" in failed["diagnosticEvents"][0]["payload"]
    one(http.delete(f"/agenda/{name}"))
    assert http.get(path).status_code == 404


def test_validating_stores_nothing(http, customer):
    assert one(http.post("/agenda/service/validate", json=agenda(customer)))["name"] == "only"
    assert "$.operations[1].name" in problems(
        http.post("/agenda/service/validate", json=agenda(customer, SAMPLE, SAMPLE)), 422
    )
    assert items(http.get("/agenda", params={"byCustomerId": customer})) == []


def test_a_traceparent_reaches_the_scheduler_and_an_unserved_type_warns(shoal, customer):
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"
    body = agenda(customer, {"name": "a", "type": "nobody"}, params={"doNotRun": True})
    reply = shoal.http.post("/agenda", json=body, headers={"traceparent": traceparent})
    assert reply.json()["warnings"][0]["path"] == "$.operations[0].type"
    told = (each for each in read_messages(shoal.cluster, AGENDAS.events) if type(each) is AgendaAccepted)
    assert [each.traceparent for each in told if each.customer_id == customer] == [traceparent]


def test_a_dead_letter_is_listed_without_its_contents_and_replayed(shoal, customer):
    command = SubmitAgenda(customer, json.dumps(agenda(customer, params={"password": "hunter22"})))
    where = (COMMANDS.name, shoal.cluster.partition_of(customer), 7, now_ms())
    whole = DeadLetter(*where, f"{customer} whole", codec_for(COMMANDS).encode([command]))
    write_messages(shoal.cluster, DEAD_LETTERS, DeadLetter(*where, f"{customer} junk", b"hunter22"), whole)
    reply = shoal.http.get("/deadletters")
    letters = {letter["reason"].removeprefix(f"{customer} "): letter for letter in items(reply)}
    assert "hunter22" not in reply.text and letters["whole"]["messages"] == ["SubmitAgenda"]
    assert shoal.http.post(f"/deadletters/{letters['junk']['id']}/replay").status_code == 409
    one(shoal.http.post(f"/deadletters/{letters['whole']['id']}/replay"))
    eventually(lambda: shoal.http.get(f"/agenda/{customer}").is_success)


def test_a_callbacks_tries_are_listed_and_it_can_be_replayed(http, customer):
    with Receiver() as receiver:
        receiver.answers["/done"] = 500
        name = one(http.post("/agenda", json=agenda(customer, params={"callbackUrl": f"{receiver.url}/done"})))["id"]
        query = {"customerId": customer, "subjectId": name, "kind": "callback", "state": "pending"}
        eventually(lambda: one(http.get("/deliveries", params=query))["tries"], ignoring=ValueError)
        delivery_id = one(http.get("/deliveries", params=query))["id"]
        receiver.answers["/done"] = 204
        one(http.post(f"/deliveries/{delivery_id}/replay"))
        eventually(lambda: one(http.get(f"/deliveries/{delivery_id}"))["state"] == "delivered")
    statuses = [tried["httpStatus"] for tried in one(http.get(f"/deliveries/{delivery_id}"))["history"]]
    assert (statuses[0], statuses[-1], len(statuses)) == (500, 204, len(receiver.calls))
    assert one(http.post("/deliveries/replay", params={"customerId": customer}, json={"since": 0})) == {"replayed": 0}


def test_every_service_reports_its_status(http):
    eventually(lambda: len({each["service"] for each in items(http.get("/status")) if each["alive"]}) == 5)


def test_the_openapi_document_describes_real_replies_and_its_example_runs(http):
    document = http.get("/openapi.json").json()

    def check(reply, path, method):
        described = document["paths"][path][method]["responses"][str(reply.status_code)]
        described = document["components"]["responses"].get(str(reply.status_code), described)
        schema = described["content"]["application/json"]["schema"]
        jsonschema.validate(reply.json(), schema | {"components": document["components"]})

    example = document["paths"]["/agenda"]["post"]["requestBody"]["content"]["application/json"]["example"]
    check(reply := http.post("/agenda?wait=60", json=example), "/agenda", "post")
    assert reply.json()["progress"]["state"] == "succeeded"
    for path in (path for path, methods in document["paths"].items() if "get" in methods and path != "/metrics"):
        check(http.get(path.replace("{id}", one(reply)["id"])), path, "get")
