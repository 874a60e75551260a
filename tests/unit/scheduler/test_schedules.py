"""Templates that run by the clock. The stage's clock starts at 2027-01-15 08:00 UTC."""

import pytest

from shoal.messages import commands
from shoal.messages.topics import DAY_MS
from tests.simulation.log import parked
from tests.unit.scheduler.stage import Stage, op


def scheduled(cron="* * * * *", agenda=None, **schedule):
    stage = Stage(partitions=2)
    agenda = agenda or {"operations": [op("a", ["@<schedule.date>", "@<schedule.time>"])]}
    stage.put("agendatemplate", "t", customerId="acme", agenda=agenda)
    assert stage.put("schedule", "s", customerId="acme", agendaTemplateId="t", cron=cron, **schedule).status == 200
    return stage


def minutes(stage):
    return sorted(each.accepted.agenda_id[-6:-4] for each in stage.observer.agendas.values())


def test_a_firing_knows_its_time_in_its_zone():
    stage = scheduled("1 0 * * *", timeZone="America/Los_Angeles")
    stage.wait(120, step=60)
    assert stage.payload("s@2027-01-15T08:01:00Z a") == ["2027-01-15", "2027-01-15T00:01:00-08:00"]


@pytest.mark.parametrize(("missed", "fired"), [("latest", ["03", "04"]), ("all", ["01", "02", "03", "04"])])
def test_firings_missed_in_an_outage(missed, fired):
    stage = scheduled(missed=missed)
    stage.wait(200, step=200)
    stage.wait(60, step=60)
    assert minutes(stage) == fired


def test_overlaps_can_be_skipped():
    stage = scheduled(overlap="skip")
    stage.wait(120, step=60)
    stage.succeed("a")
    stage.wait(60, step=60)
    assert minutes(stage) == ["01", "03"]


def test_a_backfill_repeats_nothing():
    stage = scheduled("0 0 * * *")
    now_ms = stage.broker.now_ms
    for days in (2, 3):
        assert stage.ask(commands.BackfillSchedule, "s", now_ms - days * DAY_MS, now_ms).status == 200
    assert sorted(task.agenda_id[2:12] for _, task in stage.offered) == ["2027-01-13", "2027-01-14", "2027-01-15"]
    assert stage.ask(commands.BackfillSchedule, "s", now_ms - 2000 * DAY_MS, now_ms).status == 422


def test_a_schedule_cannot_run_as_another_customer():
    stage = scheduled(agenda={"customerId": "rival", "operations": [op("a")]})
    stage.wait(60, step=60)
    assert not stage.observer.agendas
    assert ["another customer" in reason for reason in parked(stage.broker)] == [True]
