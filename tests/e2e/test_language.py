"""The language and the limits, as stories, through the client on a real system with two schedulers."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import pairwise

import psutil
import pytest

from shoal import Agenda, AgendaFailed, ApiError, Client, index, item
from tests.support.waiting import eventually

SLOTS = 3
CONFIG = """
[handlers.echo]
command = ["sh", "-c", 'printf "shoal:result "; cat "$SHOAL_PAYLOAD_FILE"; echo']
[handlers.stamp]  # another output each time that it really runs
command = ["sh", "-c", 'echo "shoal:result \\"$SHOAL_IDEMPOTENCY_KEY $$\\""']
[handlers.needsFile]
command = ["sh", "-c", 'test -e "$SHOAL_AGENDA_ID"']
[handlers.hang]
command = ["sh", "-c", 'echo "shoal:progress 1 $$"; exec sleep 600']
[handlers.limitedHang]
command = ["sh", "-c", 'echo "shoal:progress 1 $$"; exec sleep 600']
[handlers.counted]
command = ["sh", "counted.sh"]
[launcher]
concurrency = 16
"""
# The kernel keeps count: a handler that can lock none of the slot files has been started over the limit.
COUNTED = f"""
for slot in $(seq {SLOTS}); do
  if flock --nonblock "slot-$slot" sleep 0.15; then echo "shoal:result $slot"; exit; fi
done
touch over-the-limit
"""


@pytest.fixture(scope="module")
def system(start_module_shoal):
    return start_module_shoal(CONFIG, {"agenda-api": 1, "scheduler": 2, "pod-launcher": 1}, {"counted.sh": COUNTED})


@pytest.fixture(scope="module")
def client(system):
    with Client(data=system.data) as connected:
        yield connected


def running_pid(client, id, name="hang"):
    return int(eventually(lambda: (text := client.operation(id, name).reason).isdigit() and text))


def add_template(client, customer, payload, **fields):
    agenda = {"customerId": customer, "operations": [{"name": "echo", "type": "echo", "payload": payload}]}
    return client.catalog.put("agendatemplate", {"id": customer, "customerId": customer, "agenda": agenda} | fields)


def test_what_the_builder_writes_is_what_the_handler_gets(client, customer):
    agenda = Agenda(customer)
    people = agenda.add("echo", {"host": "example.com", "teams": [["ann", "bo"], [], ["@<cy>"]]})
    team = agenda.group("team", for_each=people.out["teams"])
    team.add("echo", f"{index}: {item}@{people.out['host']}", name="address", for_each=team.item)
    skipped = agenda.add("echo", when=people.out["host"].contains("other"))
    last = agenda.add("echo", [skipped.out.or_else("none"), team.out[0]["address"][1]])
    outputs = client.run(agenda)
    assert outputs["team"] == [
        {"address": ["0: ann@example.com", "1: bo@example.com"]},
        {"address": []},
        {"address": ["0: @<cy>@example.com"]},
    ]
    assert outputs[last.name] == ["none", "1: bo@example.com"]


def test_a_template_takes_its_input_as_data_and_runs_once_for_an_id(client, customer):
    add_template(client, customer, ["@<pop.payload::/name>", "@<size::/n>"], staticParameters={"size": {"n": 7}})
    first, again = (client.run_template(customer, {"name": "@<echo.out>"}, id=customer) for _ in range(2))
    assert first.progress_id == again.progress_id
    assert client.wait(customer, 60).outputs == {"echo": ["@<echo.out>", 7]}
    with pytest.raises(ApiError, match="finds nothing") as refused:
        client.run_template(customer, {})
    assert refused.value.status == 422


def test_a_backfill_runs_each_day_once_in_the_schedules_zone(client, customer):
    add_template(client, customer, "@<schedule.time>")
    schedule = {"id": customer, "customerId": customer, "agendaTemplateId": customer, "timeZone": "Europe/Paris"}
    client.catalog.put("schedule", schedule | {"cron": "0 6 28-30 3 *"})
    for last in (30, 31):
        client.catalog.backfill(
            customer, *(int(datetime(2026, 3, day, tzinfo=UTC).timestamp() * 1000) for day in (1, last))
        )
    runs = eventually(lambda: len(found := list(client.agendas(customer_id=customer))) >= 3 and found)
    assert sorted(client.wait(run.id, 60).outputs["echo"] for run in runs) == [
        "2026-03-28T06:00:00+01:00",
        "2026-03-29T06:00:00+02:00",
        "2026-03-30T06:00:00+02:00",
    ]


def test_a_rerun_reuses_what_succeeded_and_repeats_the_clean_up(system, client, customer):
    agenda = Agenda(customer, id=customer, maximum_attempts=1)
    first = agenda.add("stamp", name="first")
    second = agenda.add("stamp", name="second", depends_on=[agenda.add("needsFile", first.out)])
    agenda.add("stamp", name="tidy", run_on="always")
    with pytest.raises(AgendaFailed, match="needsFile") as failed:
        client.run(agenda)
    before = failed.value.progress.outputs
    assert set(before) == {"first", "tidy"}

    (system.folder / customer).touch()
    client.rerun(customer)
    mended = client.wait(customer, 60)
    assert (mended.state, mended.run) == ("succeeded", 2)
    assert mended.outputs["first"] == before["first"] and mended.outputs["tidy"] != before["tidy"]
    assert [(each.run, each.end) for each in mended.operations["needsFile"].attempts] == [(1, "failed")]

    client.rerun(customer, reset=["needsFile"])
    reset = client.wait(customer, 60).outputs
    assert reset["first"] == before["first"]
    assert reset[second.name].split()[0] != mended.outputs[second.name].split()[0], "the idempotency key is new"


def test_a_cached_result_is_one_customers_for_one_payload_until_a_reset(client, customer):
    def stamp(customer, payload):
        agenda = Agenda(customer)
        agenda.add("stamp", payload, cache_seconds=600)
        return client.wait(client.submit(agenda).id, 60)

    first, second = stamp(customer, 1), stamp(customer, 1)
    assert second.outputs == first.outputs and second.operations["stamp"].cached
    assert first.outputs not in (stamp(customer, 2).outputs, stamp(f"not-{customer}", 1).outputs)
    client.rerun(second.id, reset_all=True)
    assert client.wait(second.id, 60).outputs != first.outputs


def test_a_cancel_stops_the_child_agendas_handler_and_still_cleans_up(client, customer):
    parent, child = Agenda(customer), Agenda(customer, id=customer)
    child.add("hang")
    parent.add("agendaPost", {"postData": child, "wait": True})
    parent.add("echo", "tidied", run_on="always")
    id = client.submit(parent).id
    eventually(lambda: list(client.agendas(customer_id=customer))[1:])
    pid = running_pid(client, customer)
    with pytest.raises(ApiError) as refused:
        client.rerun(id)
    assert refused.value.status == 409

    client.cancel(id)
    ended = client.wait(id, 60)
    assert (ended.state, ended.outputs) == ("cancelled", {"echo": "tidied"})
    assert client.wait(customer, 60).state == "cancelled"
    eventually(lambda: not psutil.pid_exists(pid))


def test_a_paused_agenda_starts_nothing_until_it_is_resumed(client, customer):
    agenda = Agenda(customer, id=customer)
    agenda.add("residentSample", {"resultPayload": agenda.add("approval").out})
    client.submit(agenda)
    client.pause(customer)
    client.approve(customer, {"go": True})
    paused = client.progress(customer)
    assert (paused.state, paused.operations["residentSample"].state) == ("paused", "waiting")
    client.resume(customer)
    assert client.wait(customer, 60).outputs["residentSample"] == {"go": True}


def test_each_kind_of_time_out_fails_its_agenda_and_says_which(client, customer):
    attempt, whole, queue = Agenda(customer), Agenda(customer, timeout_seconds=0.5), Agenda(customer)
    attempt.add("hang", timeout_seconds=0.3, maximum_attempts=2, retry_delay_seconds=0)
    whole.add("hang")
    queue.add("nobodyServesThis", queue_timeout_seconds=0.5)
    submitted = [client.submit(agenda) for agenda in (attempt, whole, queue)]
    attempt, whole, queue = (client.wait(each.id, 60) for each in submitted)
    assert {attempt.state, whole.state, queue.state} == {"failed"}
    assert [each.end for each in attempt.operations["hang"].attempts] == ["timed out"] * 2
    assert "timed out after 0.5 s" in whole.reason
    assert "queueTimeoutSeconds" in queue.reason
    assert "nobodyServesThis" in submitted[2].warnings[0].text


def test_a_watch_rides_out_a_restart_of_the_api(system, client, customer):
    agenda = Agenda(customer)
    agenda.add("approval")
    changes = client.watch(id := client.submit(agenda).id)
    assert not next(changes).has_ended
    system.kill("agenda-api")
    system.start("agenda-api", wait=False)
    with ThreadPoolExecutor() as threads:
        rest = threads.submit(list, changes)
        eventually(lambda: list(client.approvals()))
        client.approve(id)
        assert rest.result(60)[-1].state == "succeeded"


def slots(client, limit):
    """How many hold one, and how many wait."""
    return next(((queue.holding, queue.waiting) for queue in client.queues() if queue.limit == limit), None)


def test_fifty_cancelled_agendas_leave_their_slots_free(client, customer):
    client.catalog.set_limit("limitedHang", SLOTS)
    agenda = Agenda(customer)
    agenda.add("limitedHang")
    ids = [client.submit(agenda).id for _ in range(50)]
    eventually(lambda: slots(client, "type:limitedHang") == (SLOTS, 50 - SLOTS))
    assert client.operation(ids[-1], "limitedHang").queue.limit == "type:limitedHang"
    for id in ids:
        client.cancel(id)

    running_pid(client, last := client.submit(agenda).id, "limitedHang")
    eventually(lambda: slots(client, "type:limitedHang") == (1, 0))
    client.cancel(last)
    eventually(lambda: slots(client, "type:limitedHang") == (0, 0))


def test_a_parent_and_its_awaited_child_finish_under_a_limit_of_one(client, customer):
    entry = {"id": customer, "customerId": customer, "title": customer}
    client.catalog.put("resourcepool", entry)
    client.catalog.put("customer", entry | {"resourcePoolId": customer})
    insight = {"resourcePoolId": customer, "maximumRunning": 1, "mappers": {"operationType": ["echo"]}}
    client.catalog.put("insight", entry | insight)
    parent, child = Agenda(customer), Agenda(customer)
    child.add("echo", [parent.add("echo", "from the parent").out])
    posted = parent.add("agendaPost", {"postData": child, "wait": True})
    last = parent.add("echo", posted.out["outputs"]["echo"])
    assert client.run(parent, 60)[last.name] == ["from the parent"]
    assert [each.agenda_insight["insightId"] for each in client.agendas(customer_id=customer)] == [customer] * 2


@pytest.mark.timeout(400)
def test_limits_and_schedules_hold_while_schedulers_are_killed(system, client, customer):
    client.catalog.set_limit("counted", SLOTS)
    add_template(client, customer, "@<schedule.time>")
    schedule = {"id": customer, "customerId": customer, "agendaTemplateId": customer}
    client.catalog.put("schedule", schedule | {"cron": "* * * * * *", "missed": "all"})
    agenda, chance, ids = Agenda(f"busy-{customer}"), random.Random(8), []
    agenda.add("counted", for_each=range(4), maximum_attempts=1)
    for victims in chance.sample([[0], [1], [0, 1]] * 2, 6):
        ids += [client.submit(agenda).id for _ in range(6)]
        client.wait(chance.choice(ids[-6:-3]), 120)
        time.sleep(chance.uniform(0, 0.2))  # not to wait for anything, but to land anywhere in a hand-over
        for number in victims:
            system.kill("scheduler", number)
        for number in victims:
            system.start("scheduler", number, wait=False)

    ended = [client.wait(id, 120) for id in ids]
    assert not (system.folder / "over-the-limit").exists()
    assert {each.state for each in ended} == {"succeeded"}
    assert {slot for each in ended for slot in each.outputs["counted"]} == set(range(1, SLOTS + 1))
    eventually(lambda: slots(client, "type:counted") == (0, 0))

    client.catalog.delete("schedule", customer)

    def every_second_ran_once():
        runs = [client.wait(each.id, 60).outputs["echo"] for each in client.agendas(customer_id=customer)]
        times = sorted(map(datetime.fromisoformat, runs))
        assert {(later - earlier).total_seconds() for earlier, later in pairwise(times)} == {1}
        return True

    eventually(every_second_ran_once)
