"""What the API decides without SQL: recent agendas, caps, room, and POP's words for a state."""

import uuid

import pytest

from shoal.domain.access import OPERATOR, Caller
from shoal.messages.events import AgendaDeleted
from shoal_agenda_api.caps import Accounts, TooMuch
from shoal_agenda_api.http.room import BODY_BYTES, Room
from shoal_agenda_api.ids import new_id
from shoal_agenda_api.model import recent
from shoal_agenda_api.shapes import whole_progress
from tests.unit.api.events import accepted, operation, status


def remember(*events):
    memory = recent.Recent()
    for event in events:
        memory.take(event)
    return memory


def test_memory_keeps_only_the_latest_agendas_and_no_huge_one():
    memory = remember(*(accepted(f"p{number}", title="t") for number in range(40_000)))
    assert "p39999" in memory.agendas and "p0" not in memory.agendas
    assert sum(whole.size for whole in memory.agendas.values()) <= recent.BUDGET_BYTES
    memory.take(operation("p39999", 0, "succeeded", output_json="1" * recent.LARGEST_BYTES))
    assert "p39999" not in memory.agendas and "p39998" in memory.agendas


@pytest.mark.parametrize("ending", [status("p", "failed"), AgendaDeleted("p")])
async def test_only_the_end_wakes_those_who_wait_for_it(ending):
    memory = remember()
    with memory.ends.watch("p") as end, memory.changes.watch("p") as change:
        memory.take(status("p", "running"))
        assert (change.done(), end.done()) == (True, False)
        memory.take(ending)
        assert end.done()
    assert not memory.ends.waiting and not memory.changes.waiting


def test_percent_counts_failures_as_complete_and_caps_what_runs():
    events = [operation("p", 0, "failed"), operation("p", 1, "running", percent=250.0)]
    events += [operation("p", 2, "running", items=4, items_done=1), operation("p", 9, "succeeded", parent=2)]
    memory = remember(accepted("p", 4, params={"externalId": "x"}), *events, status("p", "failed", reason="op0 failed"))
    progress = whole_progress(memory.agendas["p"])
    assert (progress.percent_complete, progress.external_id) == (56.25, "x")
    assert (progress.processing_state, progress.processing_state_message) == ("COMPLETE", "failed")
    states = [each.processing_state for each in progress.operation_progress]
    assert states == ["COMPLETE", "EXECUTING", "EXECUTING", "WAITING", "COMPLETE"]


def test_a_rate_allows_a_seconds_worth_at_once_whichever_replica_took_them():
    accounts = Accounts()
    account = accounts.of("acme", now=0)
    for _ in range(4):
        account.check_rate(4, now=0)
        accounts.accepted("acme")
    with pytest.raises(TooMuch, match="4 agendas a second"):
        account.check_rate(4, now=0.2)
    account.check_rate(4, now=0.26)
    account.undecided += 1
    with pytest.raises(TooMuch):
        account.check_rate(4, now=0.26)


def test_a_slow_rate_says_how_long_to_wait():
    account = Accounts().of("acme", now=0)
    account.check_rate(0.1, now=0)
    account.spend()
    with pytest.raises(TooMuch) as refusal:
        account.check_rate(0.1, now=2.5)
    assert (refusal.value.status, refusal.value.retry_seconds) == (429, 8)


def test_one_token_cannot_take_all_the_room():
    room, greedy = Room(4), Caller(frozenset({"acme"}))
    room.enter(greedy)
    room.enter(greedy)
    with pytest.raises(TooMuch, match="this token"):
        room.enter(greedy)
    room.enter(OPERATOR)
    room.enter(OPERATOR)
    with pytest.raises(TooMuch, match="this replica"):
        room.enter(OPERATOR)
    room.reserve(greedy, BODY_BYTES // 2)
    with pytest.raises(TooMuch, match=r"this token has too many large.*over 64 MiB"):
        room.reserve(greedy, 1)
    room.reserve(OPERATOR, BODY_BYTES // 2)
    with pytest.raises(TooMuch, match=r"this replica is holding.*over 128 MiB"):
        room.reserve(OPERATOR, 1)
    room.leave(greedy, BODY_BYTES // 2)
    room.enter(greedy)
    room.reserve(greedy, 1)


def test_new_ids_are_distinct_uuids():
    ids = {new_id() for _ in range(100)}
    assert len(ids) == 100
    assert all(str(uuid.UUID(each)) == each and uuid.UUID(each).version == 7 for each in ids)
