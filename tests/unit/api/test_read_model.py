"""The tables, on both databases."""

import random
from collections import Counter

import pytest
from sqlalchemy import create_engine, func, select

from shoal.messages.events import AgendaAccepted, AgendaChanged, AgendaDeleted, OperationChanged, OperationRemoved
from shoal.messages.oarfish import DeliveryChanged, DeliveryRemoved
from shoal.messages.runners import LogLines
from shoal_agenda_api.model import agenda_queries, agendas, logs, operation_queries, tables
from shoal_agenda_api.model.agenda_queries import Filter
from shoal_agenda_api.model.deliveries import DeliveryBatch, history_of
from shoal_agenda_api.model.operation_queries import Choice
from shoal_agenda_api.model.paging import Window
from shoal_agenda_api.model.summary import points_of
from tests.support.postgres import new_database
from tests.unit.api.events import accepted, operation, status


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def engine(request):
    url = "sqlite://" if request.param == "sqlite" else new_database(request.getfixturevalue("postgres_server"))
    engine = create_engine(url)
    tables.metadata.create_all(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def sql(engine):
    with engine.connect() as connection:
        yield connection


def write(sql, *events, batch=None, offset=0, written_offset=0):
    batch = batch or agendas.AgendaBatch(0)
    batch.add(offset, list(events))
    batch.write(sql, written_offset)


def operations(sql, progress_id, **choice):
    summary = agenda_queries.summary_of(sql, progress_id)
    return operation_queries.page(sql, summary, Choice(**{"limit": 10_000} | choice)).operations


def rows(sql, table):
    return sql.scalar(select(func.count()).select_from(table))


def random_history(chance):
    listed = {f"p{index}": chance.choice([1, 3, 12]) for index in range(3)}
    events, alive = [accepted(name, count) for name, count in listed.items()], list(listed)
    for _ in range(60):
        name, roll = chance.choice(alive), chance.random()
        number = chance.randrange(listed[name] + 8)
        state = chance.choice(["waiting", "running", "succeeded", "failed"])
        limit = chance.choice(["", "type:work"]) if state == "waiting" else ""
        if roll < 0.7:
            parent = 0 if number >= listed[name] and number % 2 else -1
            events.append(operation(name, number, state, parent=parent, limit=limit, percent=chance.uniform(0, 120)))
        elif roll < 0.85:
            events.append(status(name, state, limit=limit))
        elif roll < 0.99 and number >= listed[name]:
            events.append(OperationRemoved(name, number))
        elif roll >= 0.99 and len(alive) > 1:
            alive.remove(name)
            events.append(AgendaDeleted(name))
    return events


def fold(events):
    """What the events mean, in the plainest way: the latest of each, by agenda."""
    known = {}
    for event in events:
        match event:
            case AgendaAccepted():
                waiting = {
                    number: operation(event.progress_id, number, "waiting") for number in range(event.operations)
                }
                known[event.progress_id] = {"accepted": event, **waiting}
            case AgendaChanged():
                known[event.progress_id]["status"] = event
            case OperationChanged():
                known[event.progress_id][event.number] = event
            case OperationRemoved():
                known[event.progress_id].pop(event.number, None)
            case AgendaDeleted():
                del known[event.progress_id]
    return known


def in_batches(events, chance):
    """As several replicas write them: each batch ends later than the last, and may start inside it."""
    end = 0
    while end < len(events):
        start, end = max(0, end - chance.choice([0, 0, 9])), end + chance.randint(1, 12)
        yield events[start:end]


@pytest.mark.parametrize("source", ["events", "view"])
@pytest.mark.parametrize("seed", range(12))
def test_any_batching_gives_what_the_events_mean(sql, monkeypatch, seed, source):
    monkeypatch.setattr(agendas, "PACKED_OPERATIONS", 6)
    chance = random.Random(seed)
    events = random_history(chance)
    expected = fold(events)
    if source == "view":
        latest = {id(event) for parts in expected.values() for event in parts.values()}
        events = [event for event in events if id(event) in latest]
        chance.shuffle(events)
    for batch in in_batches(events, chance):
        write(sql, *batch)

    assert rows(sql, tables.agendas) == len(expected)
    waiting = set()
    for name, parts in expected.items():
        wanted = [parts[number] for number in sorted(key for key in parts if type(key) is int)]
        top = [each for each in wanted if not each.details or each.details.parent == -1]
        summary = agenda_queries.summary_of(sql, name)
        assert operations(sql, name) == wanted
        assert summary.counts == Counter(each.state for each in top)
        failed = operation_queries.count(sql, summary, Choice(1, states=["failed"]))
        assert failed == sum(each.state == "failed" for each in wanted)
        assert summary.points == sum(map(points_of, top))
        assert summary.status == parts.get("status", summary.status)
        waiting |= {(name, each.number, "acme") for each in wanted if each.details and each.details.limit}
        waiting |= {(name, -1, "acme")} if summary.status.limit else set()
    waits = tables.waits.c
    assert set(map(tuple, sql.execute(select(waits.progress_id, waits.number, waits.customer_id)))) == waiting


def test_a_small_agenda_has_no_rows_of_operations(sql):
    write(sql, accepted("p", 10))
    write(sql, *(operation("p", number, "succeeded") for number in range(10)), status("p", "succeeded"))
    assert rows(sql, tables.operations) == 0
    assert [each.state for each in operations(sql, "p")] == ["succeeded"] * 10


def test_an_agenda_is_hidden_until_its_acceptance_is_met(sql):
    write(sql, operation("p", 0, "running"), status("p", "running"))
    assert agenda_queries.page(sql, Filter(None), Window(10)).summaries == []
    assert agenda_queries.named(sql, "p", None) == []


def test_changes_since_a_version(sql):
    write(sql, accepted("p", 300))
    version = agenda_queries.summary_of(sql, "p").version
    assert operations(sql, "p", since=version) == []
    write(sql, operation("p", 250, "running"), operation("p", 7, "failed"))
    assert [each.number for each in operations(sql, "p", since=version)] == [7, 250]
    assert [each.number for each in operations(sql, "p", since=version, after=7)] == [250]


def test_a_page_of_large_operations_is_cut_short(sql):
    write(sql, accepted("p", 4), *(operation("p", n, "succeeded", output_json="7" * (3 << 20)) for n in range(4)))
    page = operation_queries.page(sql, agenda_queries.summary_of(sql, "p"), Choice(100))
    assert (len(page.operations), page.has_more) == (3, True)


@pytest.mark.parametrize("customers", [None, ["a"], ["a", "b"], [*"abcdefghijklm"], []])
@pytest.mark.parametrize("states", [None, ["failed"], ["failed", "running"]])
def test_pages_are_newest_first_without_gaps_or_repeats(sql, customers, states):
    chance = random.Random(1)
    made = [
        (chance.randint(1, 6), f"p{n}", chance.choice("abz"), chance.choice(agenda_queries.STATES)) for n in range(60)
    ]
    write(sql, *(it for ms, name, who, state in made for it in (accepted(name, 1, who, ms), status(name, state))))
    seen, window, has_more = [], Window(7), True
    while has_more:
        found, has_more = agenda_queries.page(sql, Filter(customers, {}, states), window)
        seen += map(agenda_queries.place_of, found)
        window = Window(7, seen[-1] if seen else None)
    wanted = [it[:2] for it in made if (customers is None or it[2] in customers) and (not states or it[3] in states)]
    assert seen == sorted(wanted, reverse=True)
    assert agenda_queries.count(sql, Filter(customers, {}, states), Window(7)) == len(wanted)


@pytest.mark.parametrize("text", ["a\0b", "é" * 1000, "100%_'; --", "http://x/y?z"], ids=["nul", "long", "sql", "url"])
def test_any_text_is_stored_and_found(sql, text):
    write(sql, accepted("p", 1, text, agenda_id=text, link_id=text, title=text), accepted("q", title="100 percent"))
    write(sql, *(operation("p", number, "waiting", name=text, limit=text) for number in range(200)))
    assert [each.accepted.agenda_id for each in agenda_queries.named(sql, text, [text])] == [text]
    for wanted in (Filter([text], {"link_id": text}), Filter(None, {"title": text}), Filter(None, search=text.upper())):
        assert [each.id for each in agenda_queries.page(sql, wanted, Window(9)).summaries] == ["p"]
    assert len(operations(sql, "p", name=text)) == 200


def test_a_place_counts_only_the_customers_own_work_in_its_order(sql):
    def waiting(name, numbers, **fields):
        return accepted(name, 5, **fields), *(operation(name, n, "waiting", limit="type:work") for n in numbers)

    write(sql, *waiting("other", range(5), customer_id="rival", added_ms=1), *waiting("old", [0, 1], added_ms=2))
    write(sql, *waiting("new", [1, 3, 4], added_ms=3), *waiting("urgent", [2], added_ms=4, priority=9))
    assert operation_queries.places(sql, "urgent", [2]) == {2: 1}
    assert operation_queries.places(sql, "new", [3, 4]) == {3: 5, 4: 6}
    write(sql, operation("old", 0, "running"))
    assert operation_queries.places(sql, "new", [1]) == {1: 3}


def lines(progress_id, attempt, *texts):
    return LogLines(progress_id, 0, f"{progress_id}-{attempt}", attempt, 1, texts)


def logged(sql, progress_id):
    page = logs.read_logs(sql, progress_id, None, None, 0, 1000)
    return [(stored.dropped_bytes, *stored.lines.lines) for stored in page]


def test_each_attempt_keeps_the_end_of_its_log(sql):
    write(sql, lines("p", 1, "early"), batch=logs.LogBatch(20, 0))
    for digit in "0123":
        write(sql, lines("p", 2, digit * 9), batch=logs.LogBatch(20, 0))
    assert logged(sql, "p") == [(0, "early"), (20, "2" * 9), (0, "3" * 9)]


def test_lines_that_another_replica_wrote_are_not_doubled(sql):
    write(sql, lines("p", 1, "one"), batch=logs.LogBatch(99, 0))
    overlapping = logs.LogBatch(99, 0)
    overlapping.add(0, [lines("p", 1, "one")])
    write(sql, lines("p", 1, "two\0"), batch=overlapping, offset=1, written_offset=1)
    assert logged(sql, "p") == [(0, "one"), (0, "two\0")]


def test_logs_go_with_their_agenda_even_if_they_come_later(sql, monkeypatch):
    write(sql, accepted("kept"), accepted("gone"))
    write(sql, lines("kept", 1, "a"), lines("gone", 1, "b"), batch=logs.LogBatch(99, 0))
    write(sql, AgendaDeleted("gone"))
    assert logged(sql, "gone") == []
    monkeypatch.setattr(logs, "SETTLED_MS", -1)
    write(sql, lines("gone", 1, "late"), batch=logs.LogBatch(99, 0))
    assert (logged(sql, "kept"), logged(sql, "gone")) == ([(0, "a")], [])


def test_every_try_of_a_delivery_is_kept_until_it_goes(sql):
    def tried(number, state, http_status):
        return DeliveryChanged("d", "acme", "callback", "a1", "http://x", state, 1, 0, number, number, http_status)

    write(sql, tried(0, "pending", 0), tried(1, "pending", 500), tried(2, "pending", 503), batch=DeliveryBatch(0))
    write(sql, last := tried(3, "delivered", 204), batch=DeliveryBatch(0))
    assert [each.http_status for each in history_of(sql, last)] == [500, 503, 204]
    write(sql, DeliveryRemoved("d"), batch=DeliveryBatch(0))
    assert rows(sql, tables.deliveries) == rows(sql, tables.tries) == 0
