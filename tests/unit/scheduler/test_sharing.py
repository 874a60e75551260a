"""The catalog, limits, and whose turn it is."""

from collections import Counter

import pytest

from shoal.messages import commands, runners
from tests.unit.scheduler.stage import Stage, op


def pooled(partitions=1, **insight):
    stage = Stage(partitions)
    stage.put("resourcepool", "pool")
    stage.put("customer", "acme", resourcePoolId="pool")
    insight = {
        "resourcePoolId": "pool",
        "isGlobal": True,
        "mappers": {"operationType": ["WORK", "agendaPost"]},
    } | insight
    assert stage.put("insight", "main", **insight).status == 200
    return stage


def test_cancelling_everything_frees_every_slot():
    stage = Stage(partitions=3, restores=False)
    stage.put("limit", "work", maximumRunning=3)
    for number in range(50):
        stage.submit(op("a"), id=str(number))
    assert len(stage.tasks) == 3
    assert stage.operation("a", "49").details.limit == "type:work"
    for number in reversed(range(50)):
        stage.command(commands.CancelAgenda, id=str(number))
    for _ in range(3):
        stage.fail("a", retry="lost")
    stage.submit(op("next"))
    assert stage.running == {"next"}


def test_a_limit_counts_work_that_began_before_it_and_can_change():
    stage = Stage(partitions=2, window=3)
    stage.submit(op("each", forEach=[0] * 8))
    stage.put("limit", "work", maximumRunning=1)
    for remaining in (2, 1, 1):
        stage.succeed(min(stage.running))
        assert len(stage.running) == remaining
    stage.put("limit", "work", maximumRunning=2)
    assert len(stage.running) == 2
    stage.ask(commands.DeleteCatalogEntry, "limit", "work")
    assert len(stage.running) == 3


def test_a_slot_stays_taken_while_a_silent_runner_may_still_use_it():
    stage = Stage()
    stage.put("limit", "work", maximumRunning=1)
    stage.submit(op("a"))
    del stage.runners["runner"]
    stage.add_runner("heir")
    stage.wait(5)
    stage.fail("a", retry="lost")
    stage.wait(runners.CUT_OFF_MS / 1000, step=2)
    assert not stage.running
    stage.wait(6, step=2)
    assert stage.running == {"a"}


def test_a_parent_lends_its_slot_to_its_child():
    stage = pooled(partitions=2, maximumRunning=1)
    stage.submit(
        op("post", {"postData": {"operations": [op("child")]}, "wait": True}, type="agendaPost"),
        op("last", dependsOn="post"),
    )
    stage.succeed("child")
    stage.succeed("last")
    assert stage.status().state == "succeeded"


def test_an_agenda_says_which_limit_it_waits_under():
    stage = pooled(maximumRunning=1)
    stage.submit(op("a"), op("b", dependsOn="a"), id="first")
    stage.submit(op("c"))
    stage.succeed("a")
    assert (stage.running, stage.status().limit) == ({"b"}, "insight:main")


def order_of_starts(algorithm, submissions):
    stage = Stage()
    stage.put("limit", "work", maximumRunning=0, schedulingAlgorithm=algorithm)
    for name, customer, priority in submissions:
        stage.submit(op(name), id=name, customer=customer, priority=priority)
        stage.wait(1)
    stage.put("limit", "work", maximumRunning=1, schedulingAlgorithm=algorithm)
    order = []
    while stage.running:
        stage.wait(1)
        order.append(stage.succeed(*stage.running).operation)
    return " ".join(order)


@pytest.mark.parametrize(
    ("algorithm", "order"),
    [("FirstInFirstOut", "a1 a2 b1 a3"), ("RoundRobin", "a1 b1 a2 a3"), ("FairShare", "a1 b1 a2 a3")],
)
def test_algorithms(algorithm, order):
    assert order_of_starts(algorithm, [("a1", "a", 0), ("a2", "a", 0), ("b1", "b", 0), ("a3", "a", 0)]) == order


@pytest.mark.parametrize("algorithm", ["FirstInFirstOut", "RoundRobin", "FairShare"])
def test_priority_orders_a_customers_own_work_and_buys_no_turn(algorithm):
    order = order_of_starts(algorithm, [("a1", "a", 0), ("b1", "b", 0), ("a2", "a", 9), ("b2", "b", 0)])
    assert order.index("a2") < order.index("a1")
    assert order.index("b1") < order.index("a1")


@pytest.mark.parametrize(("weight", "long_ticks", "share"), [(1, 20, 0.5), (3, 20, 0.75), (3, 1, 0.75)])
def test_fair_share_is_by_slot_time(weight, long_ticks, share):
    stage, held = Stage(restores=False), Counter()
    stage.put("customer", "a", weight=weight)
    stage.put("limit", "work", maximumRunning=0)
    stage.submit(op("each", forEach=[0] * 700), id="a", customer="a")
    stage.submit(op("each", forEach=[0] * 700), id="b", customer="b")
    stage.put("limit", "work", maximumRunning=4)
    for _ in range(200):
        stage.wait(0.1, step=0.1)
        for task in list(stage.tasks.values()):
            held.update([task.customer_id, task.attempt_id])
            if held[task.attempt_id] == (long_ticks if task.customer_id == "a" else 1):
                stage.succeed(f"{task.agenda_id} {task.operation}")
    assert held["a"] / (held["a"] + held["b"]) == pytest.approx(share, abs=0.05)
    stage.submit(op("new"), id="c", customer="c")
    stage.succeed(min(stage.running))
    assert "new" in stage.running


def test_usage_adds_up():
    stage = Stage()
    stage.submit(op("a"), op("b"))
    stage.wait(2)
    stage.succeed("a")
    stage.wait(1)
    stage.succeed("b")
    stage.wait(1)
    assert [(each.slot_ms, each.attempts) for each in stage.observer.usage.values()] == [(5000, 2)]


def test_choosing_an_insight():
    stage = pooled()
    stage.put(
        "insight",
        "fast",
        resourcePoolId="pool",
        title="Fast Lane",
        allowedCustomerIds=["ACME"],
        mappers={"paramMap": ["lane=2"]},
    )
    stage.put("insight", "hidden", resourcePoolId="pool", mappers={"operationType": ["other"]})
    cases = {"mapped": {}, "by title": {"defaultInsight": "fast lane"}, "not allowed": {"defaultInsight": "hidden"}}
    for id, params in cases.items():
        stage.submit(op("a"), id=id, **params)
    assert [stage.observer.find(id).accepted.insight_id for id in cases] == ["main", "fast", "main"]
    refusal = stage.submit(op("a", type="other"))
    reasons = " ".join(problem.text for problem in refusal.problems)
    assert (refusal.status, "'Fast Lane' wants paramMap lane=2" in reasons, "hidden" in reasons) == (404, True, False)


@pytest.mark.parametrize(
    ("kind", "entry", "path"),
    [
        ("customer", {"resourcePoolId": "pol"}, "$.resourcePoolId"),
        ("insight", {"resourcePoolId": "pool", "schedulingAlgorithm": "Lottery"}, "$.schedulingAlgorithm"),
        ("insight", {"resourcePoolId": "pool", "maximumRuning": 1}, "$.maximumRuning"),
        ("limit", {"maximumRunning": -1}, "$.maximumRunning"),
        ("schedule", {"customerId": "acme", "agendaTemplateId": "none", "cron": "* * * * *"}, "$.agendaTemplateId"),
        ("schedule", {"customerId": "acme", "cron": "61 * * * *"}, "$.cron"),
        ("schedule", {"customerId": "acme", "cron": "* * * * *", "timeZone": "../x"}, "$.timeZone"),
    ],
)
def test_bad_entries(kind, entry, path):
    answer = pooled().put(kind, "new", **entry)
    assert (answer.status, [problem.path for problem in answer.problems]) == (422, [path])


def test_what_is_in_use_cannot_be_deleted():
    stage = pooled(partitions=3)
    stage.submit(op("a"))
    entries = [("resourcepool", "pool"), ("insight", "main"), ("customer", "acme")]
    assert [stage.ask(commands.DeleteCatalogEntry, *entry).status for entry in entries] == [409] * 3
    stage.succeed("a")
    assert [stage.ask(commands.DeleteCatalogEntry, *entry).status for entry in entries[::-1]] == [200] * 3


def test_types_that_share_a_runner_take_turns():
    stage = Stage(window=0)
    stage.add_runner("pool", window=1, types=("early", "late"))
    stage.submit(op("a", type="early", forEach=[0] * 5), op("b", type="late", forEach=[0] * 5))
    for _ in range(6):
        stage.succeed(*stage.running)
    assert [task.type for _, task in stage.offered[1:]] == ["early", "late"] * 3
