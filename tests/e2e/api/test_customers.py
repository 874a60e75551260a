"""The catalog, tokens, caps and queues."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from shoal.clock import now_ms
from shoal.messages.topics import CATALOG, COMMANDS
from tests.e2e.api.calls import APPROVAL, SAMPLE, agenda, client_for, items, one, problems
from tests.support.kafka import read_messages
from tests.support.names import fresh
from tests.support.waiting import eventually


def enrol(shoal, customer, **fields):
    return one(shoal.http.post("/customer", json={"id": customer, "customerId": customer, "title": "T", **fields}))


def test_a_catalog_is_set_up_used_and_guarded(shoal, customer):
    http, pool, insight = shoal.http, fresh("pool"), fresh("insight")
    owned = {"customerId": customer, "title": "T"}
    assert "$.resourcePoolId" in problems(http.post("/customer", json=owned | {"resourcePoolId": pool}), 422)
    one(http.post("/resourcepool", json=owned | {"id": pool}))
    enrol(shoal, customer, resourcePoolId=pool, billingCode="B-7")
    mappers = {"operationType": ["echo"]}
    one(http.post("/insight", json=owned | {"id": insight, "resourcePoolId": pool, "mappers": mappers}))
    assert one(http.get(f"/resourcepool/{pool}"))["insightIds"] == [insight]
    changed = one(http.put(f"/insight/{insight}", json={"title": "New", "queueName": None}))
    assert (changed["title"], changed["mappers"], changed["global"]) == ("New", mappers, False)
    assert one(http.get("/insight", params={"byresourcePoolId": pool, "byisGlobal": "false"})) == changed
    assert "$.id" in problems(http.put(f"/insight/{insight}", json={"id": "other"}), 422)
    assert http.put(f"/insight/{insight}", json={"schedulingAlgorithm": "Luck"}).status_code == 422
    assert http.delete(f"/resourcepool/{pool}").status_code == 409

    mine = client_for(shoal, customer)
    posted = one(mine.post("/agenda?wait=60", json=agenda(customer, {"name": "a", "type": "echo"})))
    assert posted["agendaInsight"] == {"resourcePoolId": pool, "insightId": insight}
    assert one(mine.get("/agenda", params={"byResourcePoolId": pool})) == posted
    assert one(mine.get("/customer"))["billingCode"] == "B-7"
    assert mine.put(f"/customer/{customer}", json={"weight": 1000}).status_code == 403
    (usage,) = eventually(lambda: items(mine.get("/usage", params={"after": now_ms() - 600_000})))
    assert (usage["type"], usage["attempts"], usage["billingCode"]) == ("echo", 1, "B-7")
    assert one(http.delete(f"/insight/{insight}")) == changed


def test_a_template_runs_for_its_customer_and_hides_its_secrets(shoal, customer):
    mine = client_for(shoal, customer)
    operation = SAMPLE | {"payload": {"resultPayload": {"n": "@<pop.payload::/n>"}}}
    template = {"id": "t", "customerId": customer, "agenda": agenda("@<pop.payload::/for>", operation)}
    stored = mine.post("/agendatemplate", json=template | {"staticParameters": {"password": "hunter22"}})
    assert one(stored)["id"] == "t" and "hunter22" not in stored.text

    run = {"agendaTemplateId": "t", "payload": json.dumps({"n": 4, "for": customer}), "id": "once"}
    reply = mine.post("/agenda/service/run?wait=60", json=run, headers={"X-pop-cid": "c-3"})
    assert reply.json()["agendas"] == items(reply) == items(mine.post("/agenda/service/run", json=run))
    assert one(reply)["cid"] == "c-3"
    assert reply.json()["progress"]["operationProgress"][0]["resultPayload"] == '{"n":4}'
    for change, status in [
        ({"payload": {"n": 4, "for": "another"}}, 403),
        ({"payload": "{"}, 400),
        ({"payload": None}, 422),
        ({"agendaTemplateId": "none"}, 404),
    ]:
        assert mine.post("/agenda/service/run", json=run | change).status_code == status


def test_two_customers_use_the_same_ids_without_meeting(shoal):
    name, clients = fresh("same"), {each: client_for(shoal, each) for each in (fresh("a"), fresh("b"))}
    for customer, http in clients.items():
        one(http.post("/agenda", json=agenda(customer, id=name, title=customer)))
        one(http.post("/agendatemplate", json={"id": name, "customerId": customer, "agenda": agenda(customer)}))
        schedule = {"id": name, "customerId": customer, "agendaTemplateId": name, "cron": "0 0 * * *", "paused": True}
        assert one(http.post("/schedule", json=schedule)).items() >= schedule.items()
    for customer, http in clients.items():
        for kind in ("agenda", "agendatemplate", "schedule"):
            assert one(http.get(f"/{kind}/{name}"))["customerId"] == customer
            assert len(items(shoal.http.get(f"/{kind}/{name}"))) == 2
        day_ms = 86_400_000
        fired = http.post(f"/schedule/{name}/backfill", json={"from": day_ms, "to": 3 * day_ms}).json()["agendaIds"]
        assert len(fired) == 2
        eventually(lambda http=http: len(items(http.get("/agenda"))) == 3)
    assert shoal.http.delete(f"/agenda/{name}").status_code == shoal.http.delete(f"/schedule/{name}").status_code == 409
    assert one(shoal.http.delete(f"/schedule/{name}", params={"customerId": customer}))["customerId"] == customer


def test_a_shared_template_can_be_read_but_not_changed(shoal, customer):
    owner, name = fresh("owner"), fresh("shared")
    template = {"id": name, "customerId": owner, "agenda": agenda(customer)}
    one(client_for(shoal, owner).post("/agendatemplate", json=template | {"allowedCustomerIds": [customer, "third"]}))
    guest = client_for(shoal, customer)
    assert one(guest.get(f"/agendatemplate/{name}"))["allowedCustomerIds"] == [customer]
    assert guest.put(f"/agendatemplate/{name}", json={"title": "x"}).status_code == 403
    assert guest.delete(f"/agendatemplate/{name}").status_code == 403


@pytest.mark.parametrize(
    "body", ['{"customerId": "$", "customer\\u0049d": "other"', '{"customerId": "$", "customerId": "other"']
)
def test_the_api_and_the_scheduler_agree_on_whose_agenda_it_is(shoal, customer, body):
    content = f'{body.replace("$", customer)}, "operations": {json.dumps([SAMPLE])}}}'
    assert client_for(shoal, customer).post("/agenda", content=content).status_code == 403


def test_a_token_is_shown_once_stored_hashed_and_revoked_in_mid_wait(shoal, customer):
    made = shoal.new_token(customer, title="ci")
    token = made.pop("token")
    assert one(shoal.http.get(f"/token/{made['id']}")) == made and "hash" not in made
    assert token not in repr([read_messages(shoal.cluster, topic) for topic in (COMMANDS, CATALOG.events)])
    assert one(shoal.client("").get("/whoami", auth=("anyone", token)))["customerIds"] == [customer]
    mine = shoal.client(token)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(mine.post, "/agenda?wait=100", json=agenda(customer, APPROVAL))
        name = eventually(lambda: items(mine.get("/agenda")))[0]["id"]
        one(shoal.http.delete(f"/token/{made['id']}"))
        one(shoal.http.post(f"/agenda/{name}/cancel"))
        assert waiting.result().status_code == mine.get("/whoami").status_code == 401


def test_a_token_expires(shoal, customer):
    mine = client_for(shoal, customer, expiresTime=now_ms() + 1000)
    eventually(lambda: mine.get("/whoami").status_code == 401)


@pytest.mark.parametrize("grant", [{}, {"customerIds": [""]}, {"customerIds": ["a"], "readonly": True}])
def test_a_doubtful_grant_is_refused(shoal, grant):
    assert shoal.http.post("/token", json=grant).status_code == 422


def test_a_full_backlog_is_429_until_an_agenda_ends(shoal, customer):
    enrol(shoal, customer, maximumBacklog=3)
    mine = client_for(shoal, customer)

    def submit(name):
        return mine.post("/agenda", json=agenda(customer, APPROVAL, id=name))

    with ThreadPoolExecutor(8) as pool:
        taken = [one(reply)["id"] for reply in pool.map(submit, "abcdefgh") if reply.status_code != 429]
    assert 0 < len(taken) <= 3
    taken += [one(submit(f"more{number}"))["id"] for number in range(3 - len(taken))]
    assert "maximumBacklog" in problems(refused := submit("z"), 429)["$"] and int(refused.headers["Retry-After"]) > 0
    assert one(submit(taken[0]))["id"] == taken[0]
    one(mine.post(f"/agenda/{taken[0]}/approve"))
    one(mine.get(f"/progress/agenda/{taken[0]}?wait=60"))
    one(submit("z"))
    assert mine.post(f"/agenda/{taken[0]}/rerun").status_code == 429


def test_too_fast_is_429_also_for_pops_clients(shoal, customer):
    enrol(shoal, customer, maximumSubmissionsPerSecond=0.001)
    one(shoal.http.post("/agenda", json=agenda(customer)))
    refused = shoal.http.post("/dev/pop/agenda", json=agenda(customer))
    assert "maximumSubmissionsPerSecond" in problems(refused, 429)["$"] and int(refused.headers["Retry-After"]) > 800


def test_what_waits_names_its_limit_and_place_without_showing_others(shoal, customer):
    kind, rival, mine = fresh("scarce"), fresh("rival"), client_for(shoal, customer)
    assert shoal.http.put(f"/limit/{kind}", json={"maximumRunning": -1}).status_code == 422
    assert one(shoal.http.put(f"/limit/{kind}", json={"maximumRunning": 0}))["maximumRunning"] == 0
    two = [{"name": name, "type": kind} for name in "ab"]
    posted = [one(shoal.http.post("/agenda", json=agenda(who, *two)))["id"] for who in (rival, customer, customer)]
    waiting = one(mine.get(f"/progress/agenda/{posted[-1]}"))["operationProgress"]
    assert [each["queue"] for each in waiting] == [{"limit": f"type:{kind}", "place": place} for place in (3, 4)]

    def queue(http):
        return next(each for each in items(http.get("/queues")) if each["limit"] == f"type:{kind}")

    eventually(lambda: queue(shoal.http)["waiting"] == 6)
    assert (queue(mine)["waiting"], [share["customerId"] for share in queue(mine)["shares"]]) == (4, [customer])
    for name in posted:
        one(shoal.http.post(f"/agenda/{name}/cancel"))
    one(shoal.http.delete(f"/limit/{kind}"))
