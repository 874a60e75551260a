"""Retries, time-outs, runners that go quiet, and what users can do to a running agenda."""

import json

import pytest

from shoal.messages import commands, runners
from shoal.messages.topics import OARFISH_COMMANDS, WORKSPACES
from shoal_scheduler.core.flow import Flow
from tests.simulation.log import Tail, parked
from tests.unit.scheduler.stage import Stage, op


def ends(stage, name):
    return [attempt.end for attempt in stage.operation(name).details.attempts]


def test_retries_back_off_and_keep_their_key():
    stage = Stage()
    stage.submit(op("a", retryDelaySeconds=4), op("b", dependsOn="a"))
    first = stage.fail("a", carry="more memory")
    stage.wait(3)
    assert not stage.running
    stage.wait(2)
    second = stage.fail("a")
    stage.wait(7)
    assert not stage.running
    stage.wait(3)
    third = stage.fail("a", "the last straw")
    assert len({first.attempt_id, second.attempt_id, third.attempt_id}) == 3
    assert (first.idempotency_key, third.extras.carry) == (third.idempotency_key, "more memory")
    assert (stage.status().state, stage.status().attempts_completed) == ("failed", 3)
    assert (stage.status().reason, stage.operation("b").state) == ("a failed: the last straw", "waiting")


def test_lost_attempts_have_their_own_cap():
    stage = Stage(maximum_lost_attempts=2)
    stage.submit(op("a"), maximumAttempts=1)
    stage.fail("a", retry="lost")
    stage.fail("a", retry="lost")
    assert (ends(stage, "a"), stage.status().state) == (["lost", "lost"], "failed")


def test_a_superseded_report_changes_nothing():
    stage = Stage()
    stage.submit(op("a", retryDelaySeconds=0))
    stage.send(runners.AttemptSucceeded(stage.fail("a").attempt_id, '"late"'))
    stage.send(runners.AttemptSucceeded(stage.succeed("a", "first").attempt_id, '"again"'))
    assert stage.output("a") == "first"


def test_running_time_counts_from_the_start():
    stage = Stage()
    stage.submit(op("a", timeoutSeconds=2, maximumAttempts=1))
    stage.wait(3)
    task = stage.report("a", runners.AttemptStarted)
    stage.wait(1)
    assert not stage.stops
    stage.wait(1)
    assert stage.stops == [("runner", task.attempt_id)]
    stage.fail("a", "killed", retry="lost")
    assert (ends(stage, "a"), stage.text("a")) == (["timed out"], "timed out after 2 s")


def test_a_type_that_nothing_serves_warns_waits_and_times_out():
    stage = Stage()
    answer = stage.submit(op("a", type="rare", queueTimeoutSeconds=2))
    assert [warning.path for warning in answer.warnings] == ["$.operations[0].type"]
    assert "nothing serves type 'rare'" in stage.text("a")
    stage.wait(2)
    assert "queueTimeoutSeconds" in stage.status().reason


def test_a_silent_runners_attempt_is_offered_again_under_the_same_id():
    stage = Stage()
    stage.submit(op("a"))
    task = stage.report("a", runners.AttemptStarted)
    del stage.runners["runner"]
    stage.add_runner("heir")
    stage.wait(5)
    runner, again = stage.offered[-1]
    assert (runner, again.attempt_id, again.extras.adopt) == ("heir", task.attempt_id, True)
    stage.fail("a", retry="lost")
    assert (stage.stops, stage.task("a").attempt) == ([("runner", task.attempt_id)], 2)


def test_every_runner_that_went_silent_with_an_attempt_is_told_when_it_is_over():
    stage = Stage()
    stage.submit(op("a"))
    for silent, heir in (("runner", "second"), ("second", "third")):
        del stage.runners[silent]
        stage.add_runner(heir)
        stage.wait(5)
    stage.fail("a", retry="lost")
    assert [runner for runner, _ in stage.stops] == ["runner", "second"]


def test_a_tick_that_overtakes_heartbeats_after_an_outage_takes_no_work_away():
    stage = Stage()
    stage.submit(op("a"))
    beating, stage.runners = stage.runners, {}
    stage.wait(600, step=600)
    stage.wait(4)
    stage.runners = beating
    stage.wait(12)
    assert len(stage.offered) == 1


def test_a_handed_back_attempt_goes_to_another_runner():
    stage = Stage()
    stage.submit(op("a"))
    stage.report("a", runners.AttemptDeclined, "runner")
    assert not stage.running
    stage.add_runner("other")
    assert (stage.offered[-1][0], stage.task("a").attempt) == ("other", 1)


def test_cancel_stops_handlers_then_cleans_up_then_calls_back():
    stage = Stage()
    calls = Tail(stage.broker, OARFISH_COMMANDS)
    stage.submit(
        op("a"),
        op("b", dependsOn="a"),
        op("alert", runOn="failure"),
        op("tidy", runOn="always"),
        callbackUrl="https://x.test/",
    )
    stage.command(commands.CancelAgenda)
    assert (len(stage.stops), stage.running) == (1, {"a"})
    stage.fail("a", retry="lost")
    stage.command(commands.CancelAgenda)
    assert (stage.running, len(stage.stops), list(calls.read())) == ({"tidy"}, 1, [])
    stage.succeed("tidy")
    assert [stage.operation(name).state for name in ("a", "b", "alert")] == ["cancelled", "cancelled", "skipped"]
    bodies = [json.loads(call.body_json) for _, call in calls.read()]
    assert [(body["type"], body["timestamp"]) for body in bodies] == [("agenda.cancelled", "2027-01-15T08:00:00Z")]


def test_a_runner_that_ignores_a_stop_cannot_hold_the_agenda():
    stage = Stage()
    stage.submit(op("a"), timeoutSeconds=1)
    stage.wait(16)
    assert (stage.status().state, stage.status().reason) == ("failed", "the agenda timed out after 1 s")


def test_an_alert_learns_why():
    stage = Stage()
    stage.submit(
        op("a"),
        op("b", dependsOn="a"),
        op("gate", type="approval"),
        op("alert", ["@<a.error>", "@<b.error>"], runOn="failure"),
    )
    stage.fail("a", "no disk", retry="never")
    assert stage.payload("alert") == ["no disk", "not run: a failed: no disk"]
    stage.succeed("alert")
    assert stage.status().state == "failed"


def test_pause_lets_running_work_finish_and_starts_nothing():
    stage = Stage(window=1)
    stage.submit(op("a"), op("b"))
    stage.command(commands.PauseAgenda)
    stage.succeed("a")
    assert (stage.running, stage.status().state) == (set(), "paused")
    stage.command(commands.ResumeAgenda)
    assert stage.running == {"b"}


@pytest.mark.parametrize(("flag", "state"), [(True, "stored"), ("true", "stored"), ("false", "running")])
def test_do_not_run(flag, state):
    stage = Stage()
    stage.submit(op("a"), doNotRun=flag)
    assert stage.status().state == state
    stage.command(commands.CancelAgenda)
    stage.wait(15, step=1)
    assert stage.status().state == "cancelled"


def test_delete_stops_the_work_and_frees_the_id():
    stage = Stage()
    first = stage.submit(op("a"))
    stage.command(commands.DeleteAgenda)
    assert (len(stage.stops), stage.observer.agendas) == (1, {})
    assert stage.submit(op("b")).progress_id != first.progress_id


def test_only_ended_agendas_expire():
    stage = Stage(retention_seconds=10)
    ended = stage.submit(op("a"), id="short")
    stage.submit(op("nap", {"seconds": 1000}, type="sleep"), id="long")
    stage.succeed("a")
    stage.wait(20, step=2)
    assert [each.accepted.agenda_id for each in stage.observer.agendas.values()] == ["long"]
    assert [each.progress_id for _, each in Tail(stage.broker, WORKSPACES).read()] == [ended.progress_id]
    stage.wait(980, step=980)
    assert stage.status("long").state == "succeeded"


def test_an_approvals_body_is_its_output():
    stage = Stage()
    stage.submit(op("gate", type="approval"), op("go", "@<gate.out::/by>"))
    assert stage.command(commands.DecideApproval, operation="gaet").status == 409
    stage.command(commands.DecideApproval, output_json='{"by": "qa"}')
    assert stage.payload("go") == "qa"


CHILD = {"postData": {"operations": [op("first"), op("second", "@@<first.out>")]}, "wait": True}


def test_a_parent_gets_its_childs_outputs():
    stage = Stage(partitions=3)
    stage.submit(op("post", CHILD, type="agendaPost"))
    stage.succeed("first", 1)
    assert stage.succeed("second", 2).customer_id == "acme"
    assert stage.output("post")["outputs"] == {"first": 1, "second": 2}


@pytest.mark.parametrize("waits", [True, False])
def test_a_child_is_cancelled_with_its_parent(waits):
    stage = Stage(partitions=3)
    stage.submit(op("post", CHILD | {"wait": waits}, type="agendaPost"), op("gate", type="approval"))
    stage.command(commands.CancelAgenda)
    stage.fail("first", retry="lost")
    assert [each.status.state for each in stage.observer.agendas.values()] == ["cancelled"] * 2


def test_a_child_cannot_be_another_customers():
    stage = Stage()
    stage.submit(op("post", {"postData": CHILD["postData"] | {"customerId": "rival"}}, type="agendaPost"))
    assert (stage.status().state, len(stage.observer.agendas)) == ("failed", 1)


def test_a_step_that_throws_fails_its_own_agenda_and_leaves_nothing_behind(monkeypatch):
    conclude = Flow.conclude

    def throwing(flow, operation, state, text=""):
        conclude(flow, operation, state, text)
        assert operation.output_json != '"poison"'

    monkeypatch.setattr(Flow, "conclude", throwing)
    stage = Stage(restores=False, expected_throws=AssertionError)
    stage.put("limit", "work", maximumRunning=1)
    stage.submit(op("a"), op("b", dependsOn="a"))
    stage.submit(op("c"), id="other")
    stage.succeed("a", "poison")
    stage.wait(41)
    assert (stage.status().state, stage.operation("a").output_json, stage.running) == ("failed", "", {"c"})
    assert ["AssertionError" in reason for reason in parked(stage.broker)] == [True]


def test_a_refusal_with_nobody_to_answer_is_parked():
    stage = Stage()
    stage.send(commands.SubmitAgenda("agenda", "{}"))
    assert ["customerId" in reason for reason in parked(stage.broker)] == [True]


def test_a_result_for_another_input_does_not_count():
    """As when a new version replays a crashed owner's last moment, and an earlier operation runs a second time."""
    first, second, same = (Stage() for _ in range(3))
    for stage, n in ((first, 1), (second, 2), (same, 1)):
        stage.submit(op("a"), op("b", {"n": "@<a.out::/n>"}))
        stage.succeed("a", {"n": n})
    for stage in (second, same):
        stage.send(runners.AttemptSucceeded(first.task("b").attempt_id, '"from 1"'))
    assert first.task("b").progress_id == second.task("b").progress_id
    assert (second.status().state, same.status().state) == ("running", "succeeded")


def test_an_attempts_id_gives_no_hint_of_a_secret():
    first, second = Stage(), Stage()
    first.submit(op("a", {"password": "first guess"}))
    second.submit(op("a", {"password": "other guess"}))
    assert first.task("a").attempt_id == second.task("a").attempt_id
