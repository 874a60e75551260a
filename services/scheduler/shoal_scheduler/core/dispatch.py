"""Runners: who is alive, who has room, and which attempt each is offered."""

from bisect import insort
from collections import defaultdict
from heapq import heapify, heappop, heappush

from msgspec import Struct

from shoal.messages.runners import CUT_OFF_MS, RunnerAlive, RunnerLeft, StopAttempt, Task, TaskExtras
from shoal.messages.topics import TASKS
from shoal_scheduler.core.model import Address, Agenda, Operation
from shoal_scheduler.core.part import Part
from shoal_scheduler.core.queues import Queue

SURELY_STOPPED_MS = CUT_OFF_MS + 10_000
"""By then a runner that is cut off has stopped its limited work by itself."""
SILENCE_GRACE_MS = 2000
LONGEST_GRACE_MS = 10_000
CANDIDATES = 4


class Runner(Struct, eq=False):
    address: Address
    versions: dict[str, str]
    """By operation type."""
    window: int
    heard_ms: int
    due_ms: int = 0
    is_suspect: bool = False
    is_full: bool = False
    """It handed an attempt back, and has not been heard from since."""


class Served(Struct, frozen=True):
    """The last operation that a type's queue gave to a runner."""

    turn: int = 0
    customer_id: str = ""


class Dispatch(Part):
    def restore(self) -> None:
        self._runners = self.context.table("runners", Runner)
        self._served = self.context.table("served", Served)
        self._queues: dict[str, Queue] = {}
        self._loads: dict[str, set[Operation]] = defaultdict(set)
        self._serving: dict[str, list[str]] = {}
        self._with_room: dict[str, list[str]] = {}
        self._freed: set[str] = set()
        operations = [each for agenda in self.book.live.values() for each in agenda.operations.values()]
        for operation in sorted(operations, key=lambda each: abs(each.ticket)):
            if operation.state == "queued":
                self._queue(operation.type).add(operation)
            elif operation.state in ("offered", "running"):
                self._loads[operation.runner].add(operation)
        for runner in self._runners.values():
            self._list(runner)
            self._expect(runner, runner.due_ms)
        self._freed.clear()

    def serves(self, operation_type: str) -> bool:
        return operation_type in self._serving

    def backlog(self) -> dict[str, int]:
        """How many operations of each type wait for a runner. Another thread may ask."""
        return {operation_type: len(queue) for operation_type, queue in self._queues.copy().items()}

    def version(self, operation_type: str, runner_id: str = "") -> str | None:
        """The handler's version: on that runner, or on all if they agree."""
        runners = [runner_id] if runner_id else self._serving.get(operation_type, [])
        versions = {runner.versions.get(operation_type) for each in runners if (runner := self._runners.get(each))}
        return versions.pop() if len(versions) == 1 else None

    def enqueue(self, operation: Operation) -> None:
        queue = self._queues.get(operation.type)
        if operation.type in self._with_room and not (queue and queue.has_next) and not operation.agenda.shelved:
            return self._offer(operation)
        ticket = self.scheduler.next_number()
        operation.state, operation.ticket = "queued", -ticket if operation.left_by else ticket
        self._queue(operation.type).add(operation)
        self.book.save(operation.agenda.root)
        self.book.changed(operation)
        return self.explain(operation)

    def explain(self, operation: Operation) -> None:
        """Say why it is queued."""
        kind = operation.type
        cause = f"all that serve {kind!r} are busy" if self.serves(kind) else f"nothing serves type {kind!r}"
        text = f"waiting for a runner{' to take it over' if operation.left_by else ''}: {cause}"
        if text != operation.text and not operation.stopping:
            operation.text = text
            self.book.changed(operation)

    def shelve(self, agenda: Agenda, is_shelved: bool) -> None:
        """Keep all of an agenda's queued operations from runners, or let them go again."""
        agenda.shelved = is_shelved
        self.book.save(agenda.root)
        for operation_type in agenda.tickets:
            if is_shelved:
                self._queues[operation_type].withdraw_turn(agenda)
            else:
                self._queues[operation_type].give_turn(agenda)
                self._freed.add(operation_type)

    def take_back(self, operation: Operation, is_full: bool = False) -> None:
        """From the queue or the runner that has it."""
        if operation.state == "queued":
            self._queues[operation.type].remove(operation)
            self.book.save(operation.agenda.root)
            if not self._queues[operation.type]:
                del self._queues[operation.type]
        elif operation.state in ("offered", "running"):
            runner = self._runners[operation.runner]
            had_room = self._has_room(runner)
            self._loads[operation.runner].remove(operation)
            if runner.is_full != is_full:
                runner.is_full = is_full
                self._runners.put(operation.runner, runner)
            self._note_room(runner, had_room)

    def offer_queued(self) -> None:
        """Fill the room that this record has made. Types take turns, since they may share a runner."""
        types = [(self._last_served(each).turn, each) for each in self._freed & self._queues.keys()]
        heapify(types)
        while types:
            _, operation_type = heappop(types)
            queue = self._queues[operation_type]
            if queue.has_next and operation_type in self._with_room:
                turn = self.scheduler.next_number()
                operation = queue.take(self._last_served(operation_type).customer_id, turn)
                self._served.put(operation_type, Served(turn, operation.agenda.customer_id))
                self.book.save(operation.agenda.root)
                self._offer(operation)
                heappush(types, (turn, operation_type))
            elif not queue:
                del self._queues[operation_type]
        self._freed.clear()

    def send_task(self, operation: Operation, adopt: bool) -> None:
        agenda, plan = operation.agenda, operation.plan
        accepted = agenda.definition.accepted
        limited = operation.has_lease or agenda.root.has_lease
        cid = agenda.plan.cid
        rarer = (
            operation.profile,
            operation.carry,
            operation.secrets,
            operation.secret_slots,
            cid,
            plan.id,
            accepted.traceparent,
        )
        task = Task(
            operation.attempt_id,
            self.context.partition,
            operation.type,
            operation.input_json,
            agenda.customer_id,
            agenda.id,
            agenda.progress_id,
            operation.name,
            operation.number,
            operation.attempt,
            f"{agenda.progress_id}-{operation.tag}-{operation.generation}",
            TaskExtras(adopt, limited, *rarer) if adopt or limited or any(rarer) else None,
        )
        self._send(self._runners[operation.runner].address, task)
        if operation.stopping:
            self.send_stop(operation)

    def send_stop(self, operation: Operation) -> None:
        """One that waits to be adopted is stopped by the runner that takes it."""
        if operation.state != "queued":
            self._send(self._runners[operation.runner].address, self._stop_order(operation))

    def warn_off(self, operation: Operation) -> None:
        """The attempt is over. If a runner that went silent with it comes back, it should stop."""
        for address in filter(None, (*operation.left_earlier_by, operation.left_by)):
            self._send(address, self._stop_order(operation))
        operation.left_earlier_by = ()

    def on_alive(self, heartbeat: RunnerAlive) -> None:
        if not 0 <= heartbeat.task_partition < self.context.partitions or not 0 < len(heartbeat.runner) <= 256:
            raise ValueError("a heartbeat needs a runner id of 1 to 256 characters, and a task partition that exists")
        address = Address(heartbeat.runner, heartbeat.service, heartbeat.task_partition)
        versions = {served.type: served.version for served in heartbeat.types}
        newly_served = [operation_type for operation_type in versions if operation_type not in self._serving]
        if old := self._runners.get(heartbeat.runner):
            self._unlist(old)
        self._list(runner := Runner(address, versions, heartbeat.window, self.context.now_ms))
        self._expect(runner, self.context.now_ms + round(self.scheduler.settings.runner_silence_seconds * 1000))
        self._runners.put(heartbeat.runner, runner)
        self._explain_queues(newly_served)

    def on_left(self, notice: RunnerLeft) -> None:
        if (runner := self._runners.get(notice.runner)) is None:
            return
        runner.window, had_room = 0, self._has_room(runner)
        self._note_room(runner, had_room)
        for operation in sorted(self._loads[notice.runner], key=lambda each: (each.progress_id, each.number)):
            if operation.state not in ("offered", "running"):  # the loss of another has ended it
                continue
            if notice.work_stopped and not operation.left_by:
                self.scheduler.attempts.fail(operation, f"runner {notice.runner} stopped", "lost")
            else:
                self._orphan(operation, runner)
        self._unlist(runner)
        self._runners.delete(notice.runner)
        self.context.timers.cancel(("runner", notice.runner))
        del self._loads[notice.runner]
        self._explain_queues([operation_type for operation_type in runner.versions if not self.serves(operation_type)])

    def on_timer(self, runner_id: str) -> None:
        runner = self._runners[runner_id]
        if runner.is_suspect:
            return self.on_left(RunnerLeft(runner_id))
        # A tick can overtake heartbeats. One that is late means an outage, after which they need longer to arrive.
        runner.is_suspect, late_ms = True, self.context.now_ms - runner.due_ms
        self._expect(runner, self.context.now_ms + min(SILENCE_GRACE_MS + late_ms, LONGEST_GRACE_MS))
        return self._runners.put(runner_id, runner)

    def _last_served(self, operation_type: str) -> Served:
        return self._served.get(operation_type) or Served()

    def _orphan(self, operation: Operation, runner: Runner) -> None:
        self.take_back(operation)
        if operation.left_by and operation.left_by not in (runner.address, *operation.left_earlier_by):
            operation.left_earlier_by += (operation.left_by,)
        operation.left_by = runner.address
        operation.unsafe_until_ms = max(operation.unsafe_until_ms, runner.heard_ms + SURELY_STOPPED_MS)
        if not operation.stopping:
            self.scheduler.attempts.wait_for_runner(operation)
        self.enqueue(operation)

    def _offer(self, operation: Operation) -> None:
        runner_id = self._choose(operation)
        runner = self._runners[runner_id]
        operation.state, operation.runner = "offered", runner_id
        if not operation.left_by:
            self.scheduler.attempts.launch(operation)
        elif operation.left_by.runner == runner_id:  # it is back, and knows what became of the attempt
            operation.unsafe_until_ms = 0
        self._loads[runner_id].add(operation)
        self._note_room(runner, had_room=True)
        self.book.save(operation)
        self.send_task(operation, adopt=operation.left_by is not None)

    def _choose(self, operation: Operation) -> str:
        """The least loaded of a few, taken in rotation: nearly as even as trying all, at any number of runners."""
        open_runners = self._with_room[operation.type]
        if len(open_runners) == 1:
            return open_runners[0]
        if operation.left_by and operation.left_by.runner in open_runners:
            return operation.left_by.runner
        first = self.scheduler.next_number() * (CANDIDATES if len(open_runners) > CANDIDATES else 1)
        few = (open_runners[(first + step) % len(open_runners)] for step in range(min(CANDIDATES, len(open_runners))))
        return min(few, key=lambda each: len(self._loads[each]))

    def _has_room(self, runner: Runner) -> bool:
        return not runner.is_full and len(self._loads[runner.address.runner]) < runner.window

    def _note_room(self, runner: Runner, had_room: bool) -> None:
        if self._has_room(runner) != had_room:
            _enrol(self._with_room, runner, not had_room)
            self._freed.update(runner.versions)

    def _list(self, runner: Runner) -> None:
        _enrol(self._serving, runner, True)
        self._note_room(runner, had_room=False)

    def _unlist(self, runner: Runner) -> None:
        _enrol(self._serving, runner, False)
        if self._has_room(runner):
            _enrol(self._with_room, runner, False)

    def _expect(self, runner: Runner, due_ms: int) -> None:
        runner.due_ms = due_ms
        self.context.timers.set(("runner", runner.address.runner), due_ms)

    def _explain_queues(self, operation_types: list[str]) -> None:
        for queue in filter(None, map(self._queues.get, operation_types)):
            for progress_id in queue.progress_ids:
                self.scheduler.sweeps.revisit(self.book.live[progress_id])

    def _queue(self, operation_type: str) -> Queue:
        if operation_type not in self._queues:
            self._queues[operation_type] = Queue(operation_type)
        return self._queues[operation_type]

    def _stop_order(self, operation: Operation) -> StopAttempt:
        return StopAttempt(operation.attempt_id, self.context.partition, operation.type)

    def _send(self, address: Address, order: Task | StopAttempt) -> None:
        self.context.send(TASKS[address.service], address.task_partition, order, address.runner)


def _enrol(by_type: dict[str, list[str]], runner: Runner, is_member: bool) -> None:
    for operation_type in runner.versions:
        if is_member:
            insort(by_type.setdefault(operation_type, []), runner.address.runner)
        else:
            by_type[operation_type].remove(runner.address.runner)
            if not by_type[operation_type]:
                del by_type[operation_type]
