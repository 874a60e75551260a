"""One agenda can neither stall the partition nor fill its memory."""

import json
from collections import Counter

import pytest

from shoal.domain.settings import Limits
from shoal.domain.values import dump
from shoal.kafka.codec import codec_for
from shoal.messages import commands, runners
from shoal.messages.events import OperationChanged
from shoal.messages.internal import Configure
from shoal.messages.topics import AGENDAS, COMMANDS
from shoal_scheduler.core import Scheduler, book, flow
from shoal_scheduler.core.settings import Settings
from tests.simulation.pipelines import Pipelines
from tests.simulation.upheaval import Upheaval
from tests.unit.scheduler.stage import Stage, group, op

ITEMS = list(range(200))
GENERATES = {"agenda.operation.generator": {"operationsJsonPointer": "/add", "paramsJsonPointer": "/params"}}


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(flow, "SLICE", 20)


def busiest_step(stage):
    """The most operations that the handling of one record changed."""
    changed = Counter()
    for value in {value for _, _, value in stage.broker.records[AGENDAS.events, 0]}:  # each replica writes the same
        stamp, events = codec_for(AGENDAS.events).decode(value)
        changed[stamp.offset] += sum(type(event) is OperationChanged for event in events)
    return max(changed.values())


ENDINGS = {
    "cancel": (lambda task: commands.CancelAgenda("agenda", "acme"), "cancelled"),
    "pause": (lambda task: commands.PauseAgenda("agenda", "acme"), "paused"),
    "failure": (lambda task: runners.AttemptFailed(task.attempt_id, "broken", "never"), "failed"),
}


@pytest.mark.parametrize("is_limited", [False, True], ids=["queued", "limited"])
@pytest.mark.parametrize(("ending", "state"), ENDINGS.values(), ids=list(ENDINGS))
def test_a_long_queue_is_taken_back_in_slices_and_none_of_it_starts(ending, state, is_limited):
    stage = Stage(window=1000 if is_limited else 2)
    if is_limited:
        stage.put("limit", "work", maximumRunning=2)
    stage.submit(op("each", forEach=ITEMS))
    first, second = stage.tasks.values()
    stage.broker.write(COMMANDS, 0, ending(first))
    # Room appears while the sweep has hardly begun.
    stage.broker.write(
        COMMANDS, 0, runners.AttemptSucceeded(first.attempt_id), runners.AttemptSucceeded(second.attempt_id)
    )
    stage.add_runner("more")
    assert len(stage.offered) == 2
    assert stage.status().state == state
    assert busiest_step(stage) <= flow.SLICE + 2
    if is_limited:
        stage.wait(1)
        assert not stage.observer.limits["type:work"].shares


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("scenario", [Pipelines, Upheaval])
def test_crashes_and_commands_in_the_middle_of_slices(scenario, seed, monkeypatch):
    monkeypatch.setattr(flow, "SLICE", 2)
    scenario(seed).run()


def test_others_get_the_runners_during_a_sweep():
    stage = Stage(window=1)
    stage.submit(op("each", forEach=ITEMS))
    stage.broker.write(COMMANDS, 0, commands.PauseAgenda("agenda", "acme"))
    stage.broker.write(COMMANDS, 0, runners.AttemptSucceeded(stage.task("each[0]").attempt_id))
    stage.submit(op("other"), id="other")
    assert [task.operation for _, task in stage.offered] == ["each[0]", "other"]


def test_a_resume_in_the_middle_of_a_pause_loses_nothing():
    stage = Stage(window=0)
    stage.submit(op("each", forEach=ITEMS))
    stage.broker.write(COMMANDS, 0, commands.PauseAgenda("agenda", "acme"))
    stage.command(commands.ResumeAgenda)
    stage.add_runner("runner")
    assert len(stage.running) == len(stage.offered) == len(ITEMS)


def test_a_long_queue_is_told_of_a_runner_in_slices():
    stage = Stage(window=0)
    stage.submit(op("each", forEach=ITEMS))
    stage.add_runner("runner", window=1)
    assert "are busy" in stage.text("each[199]")
    assert busiest_step(stage) <= flow.SLICE + 2


def test_a_batch_of_reports_does_not_start_a_slice_each():
    stage = Stage(restores=False)
    text = json.dumps({"customerId": "acme", "operations": [op("each", forEach=ITEMS)]})
    stage.broker.write(COMMANDS, 0, commands.SubmitAgenda("agenda", text))
    stage.replicas[0].read()
    reports = [runners.AttemptSucceeded(attempt_id) for attempt_id in stage.replicas[0].core.attempts.flying]
    stage.broker.write(COMMANDS, 0, *reports)
    stage.replicas[0].read()
    assert 0 < len(reports) <= flow.SLICE
    assert not stage.replicas[0].core.attempts.flying


@pytest.mark.parametrize(
    ("payload", "when"), [("@<big.out>", True), (None, {"in": ["@<item>", "@<big.out>"]})], ids=["payload", "condition"]
)
def test_a_slice_is_shorter_when_its_operations_read_much(payload, when):
    stage = Stage(window=1, restores=False)
    stage.submit(op("big"), op("each", payload, forEach=ITEMS[:30], when=when))
    stage.succeed("big", ["x" * 100_000])
    assert busiest_step(stage) <= 3


def test_a_condition_cannot_read_without_end():
    stage = Stage()
    stage.submit(op("big"), op("a", when={"all": [{"eq": ["@<big.out>", "@<big.out>"]}] * 1000}))
    stage.succeed("big", "x" * 1_000_000)
    assert "come to more than" in stage.text("a")


def test_large_payloads_are_made_as_runners_get_through_them():
    stage = Stage(limits=Limits(agenda_bytes=1_000_000))
    stage.submit(op("big"), op("each", "@<big.out>", forEach=ITEMS[:15]))
    stage.succeed("big", "x" * 100_000)
    for index in range(15):
        assert len(stage.running) <= 3
        stage.succeed(f"each[{index}]")
    assert stage.status().state == "succeeded"


def test_outputs_past_the_agendas_limit_fail_it_and_a_rerun_frees_them():
    stage = Stage(limits=Limits(agenda_bytes=2500))
    stage.submit(op("each", forEach=ITEMS[:3]))
    for size, state in ((1000, "failed"), (100, "succeeded")):
        for index in range(3):
            stage.succeed(f"each[{index}]", "x" * size)
        assert stage.status().state == state
        assert ("limits.agenda_bytes" in stage.status().reason) == (state == "failed")
        stage.command(commands.RerunAgenda)


def test_a_long_error_is_not_repeated_on_all_that_it_stops():
    stage = Stage(window=1)
    stage.submit(op("each", forEach=ITEMS[:3]))
    stage.fail("each[0]", "x" * 100_000, retry="never")
    assert 4000 <= len(stage.status().reason) < 4100
    assert len(stage.text("each[2]")) < 300


def test_an_ended_agendas_pages_stay_small_whatever_its_operations_hide():
    stage = Stage(restores=False)
    stage.submit(op("plan", forEach=ITEMS[:8], **GENERATES))
    for index in range(8):
        hidden = op(f"new{index}", {"password": str(index) * 100_000}, when=False)
        stage.succeed(f"plan[{index}]", {"add": [hidden]})
    stage.replicas[0].checkpoint()
    assert stage.status().state == "succeeded"
    assert max(len(value or "") for _, _, value in stage.broker.records[Scheduler.STATE, 0]) < 1.1 * book.PAGE_BYTES


def test_generators_secrets_stay_with_what_they_added():
    """Gathered on the agenda, only the first few hundred would be looked for inside text."""
    stage = Stage(restores=False)
    stage.submit(op("plan", forEach=list(range(250)), **GENERATES))
    for index in range(250):
        added = group(f"g{index}", op("use", f"key=sesame-{index:03}!"))
        stage.succeed(f"plan[{index}]", {"add": [added], "token": f"sesame-{index:03}"})
    stage.fail("g249/use", "refused sesame-249", retry="never")
    assert stage.text("g249/use") == "refused ***"
    assert "sesame" not in repr(stage.observer.find("agenda"))


def test_each_secret_of_a_long_written_list_is_hidden():
    stage = Stage(window=1, restores=False)
    tokens = [{"token": f"sesame-{index:03}"} for index in range(250)]
    stage.submit(op("each", "key=@<item::/token>", forEach=tokens))
    assert "sesame" not in repr(stage.observer.find("agenda"))


def test_added_params_are_bounded():
    stage = Stage()
    stage.submit(op("plan", **GENERATES))
    stage.succeed("plan", {"add": [], "params": {"note": "x" * 70_000}})
    assert "at most 65536 bytes" in stage.text("plan")


def test_a_list_is_the_same_after_a_restore_under_a_lower_limit():
    stage = Stage()
    stage.submit(op("a"), op("each", "@<item::/n>", forEach=[{"n": 1, "text": "-@<a.out>"}] * 3, maximumParallel=1))
    stage.succeed("a", "x" * 100)
    stage.send(Configure(dump(Settings(Limits(payload_bytes=50)))))
    stage.succeed("each[0]")
    assert stage.running == {"each[1]"}


def test_a_large_agenda_is_archived_in_slices_that_survive_a_restore(monkeypatch):
    monkeypatch.setattr("shoal_scheduler.core.book.PACKED_AT_A_TIME", 2)
    monkeypatch.setattr("shoal.kafka.owner.ROWS_AT_A_TIME", 3)
    for seed in range(8):
        Pipelines(seed).run()
