"""Running templates by the clock, on partition 0. A firing's agenda has a fixed id, so none can run twice."""

from datetime import UTC, datetime
from itertools import islice, takewhile

from msgspec import Struct

from shoal.domain.catalog import Schedule
from shoal.domain.cron import firings, to_ms
from shoal.domain.problems import Refusal
from shoal.domain.templates import expand_for
from shoal.domain.values import dump
from shoal.messages.base import Answer
from shoal.messages.commands import BackfillSchedule, Parent, SubmitAgenda
from shoal.messages.topics import COMMANDS
from shoal_scheduler.core.part import Part

LONGEST_BACKFILL = 1000
FIRING = "firing "
"""Starts the attempt id under which a firing's agenda reports its end."""


class Upcoming(Struct):
    due_ms: int
    running: str = ""
    """The attempt id of the firing that has not ended, if overlaps are skipped."""


class Schedules(Part):
    def restore(self) -> None:
        self._upcoming = self.context.table("schedules", Upcoming)
        for schedule_id, upcoming in self._upcoming.items():
            self.context.timers.set(("schedule", schedule_id), upcoming.due_ms)

    def on_changed(self, schedule_id: str) -> None:
        if self.context.partition == 0:
            old = self._upcoming.get(schedule_id)
            # A firing that is due but not yet done must not be lost to an edit.
            self._plan(schedule_id, min(old.due_ms - 1, self.context.now_ms) if old else self.context.now_ms)

    def on_timer(self, schedule_id: str) -> None:
        schedule, upcoming = self.scheduler.catalog.schedules[schedule_id], self._upcoming[schedule_id]
        moment = next(firings(schedule, upcoming.due_ms - 1))
        if schedule.missed == "latest":
            moment = max(moment, next(firings(schedule, self.context.now_ms + 1000, backward=True), moment), key=to_ms)
        if not schedule.paused and not (schedule.overlap == "skip" and upcoming.running):
            upcoming.running = self._fire(schedule, moment)
        self._plan(schedule_id, to_ms(moment))

    def on_ended(self, attempt_id: str) -> None:
        schedule_id = attempt_id.split(" ", 2)[-1]
        if (upcoming := self._upcoming.get(schedule_id)) and upcoming.running == attempt_id:
            self._upcoming.put(schedule_id, Upcoming(upcoming.due_ms))

    def backfill(self, command: BackfillSchedule) -> Answer:
        schedule = self.scheduler.catalog.schedules.get(command.id)
        if schedule is None or not schedule.cron:
            raise Refusal.of(404, f"there is no schedule {command.id[:200]!r} with a cron")
        if not 1000 <= command.from_ms < command.to_ms < 10**14:
            raise Refusal.of(422, "a backfill's range must start after 1970, and end after it starts")
        in_range = takewhile(lambda moment: to_ms(moment) < command.to_ms, firings(schedule, command.from_ms - 1))
        moments = list(islice(in_range, LONGEST_BACKFILL + 1))
        if len(moments) > LONGEST_BACKFILL:
            raise Refusal.of(422, f"the range holds more than {LONGEST_BACKFILL} firings; backfill it in parts")
        if moments and len(moments) * len(self._submission(schedule, moments[0], None).agenda_json) > 1 << 27:
            raise Refusal.of(422, "the range's agendas come to more than 128 MiB; backfill it in parts")
        submissions = [self._submission(schedule, moment, None) for moment in moments]
        for submission in submissions:
            self._submit(submission)
        return Answer(command.request_id, 200, body_json=dump({"agendaIds": [each.agenda_id for each in submissions]}))

    def _fire(self, schedule: Schedule, moment: datetime) -> str:
        """Gives the attempt id under which its end will be heard, if that matters."""
        at_ms = to_ms(moment)
        attempt_id = f"{FIRING}{at_ms} {schedule.id}" if schedule.overlap == "skip" else ""
        try:
            self._submit(self._submission(schedule, moment, Parent(0, attempt_id, True, 0) if attempt_id else None))
        except Refusal as refusal:
            self.scheduler.park(BackfillSchedule(schedule.id, at_ms, at_ms + 1), f"schedule {schedule.id!r}: {refusal}")
            return ""
        return attempt_id

    def _plan(self, schedule_id: str, after_ms: int) -> None:
        schedule, old = self.scheduler.catalog.schedules.get(schedule_id), self._upcoming.get(schedule_id)
        if schedule and schedule.cron and (moment := next(firings(schedule, after_ms), None)):
            self._upcoming.put(schedule_id, Upcoming(to_ms(moment), old.running if old else ""))
            self.context.timers.set(("schedule", schedule_id), to_ms(moment))
        else:
            self._upcoming.delete(schedule_id)
            self.context.timers.cancel(("schedule", schedule_id))

    def _submission(self, schedule: Schedule, moment: datetime, parent: Parent | None) -> SubmitAgenda:
        times = {"schedule.time": moment.isoformat(), "schedule.date": moment.date().isoformat()}
        payload = {} if schedule.payload is None else schedule.payload
        agenda = expand_for(schedule, self.scheduler.catalog, payload, self.scheduler.limits, times)
        return SubmitAgenda(f"{schedule.id}@{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}", dump(agenda), parent=parent)

    def _submit(self, submission: SubmitAgenda) -> None:
        self.context.send(COMMANDS, self.context.partition_of(submission.agenda_id), submission)
