"""One inbox partition's owner: feeds its core, stamps the outputs, and checkpoints.

There is no Kafka client here. `Log` is all that it needs, so a simulation runs this same code.
"""

import logging
import sqlite3
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

import msgspec

from shoal.core import Context, Core, Timer
from shoal.core.tables import Change, StoredRow
from shoal.kafka.codec import Batch, Codec, Undecodable, codec_for, split
from shoal.kafka.marks import Marks, advance
from shoal.kafka.state_rows import state_records
from shoal.kafka.store import Store
from shoal.messages.base import DeadLetter, Message, Stamp, Tick, ViewPosition
from shoal.messages.topics import DEAD_LETTERS, MAXIMUM_RECORD_BYTES, Topic

logger = logging.getLogger(__name__)

POSITION = "position"
TIMERS_FOR_ONE_TICK = 500
TICK_AGAIN_MS = 1000
ROWS_AT_A_TIME = 500
LARGEST_BYTES = MAXIMUM_RECORD_BYTES - (1 << 16)
_LAST_INDEX = 1 << 31


class Record(NamedTuple):
    offset: int
    time_ms: int
    value: bytes | None


class Output(msgspec.Struct, frozen=True, gc=False):
    topic: Topic
    partition: int
    key: str
    value: bytes | None
    can_wait: bool = False


class Log(Protocol):
    """Kafka, as one partition's owner sees it."""

    def send(self, output: Output) -> None:
        """Write it, in order and without gaps."""

    def flush(self) -> bool:
        """Wait a moment, and say whether the broker has all that was sent."""

    def commit(self, outputs: Iterable[Output]) -> Future[int]:
        """Write all or none, unless fenced. Gives the offset of the last one. They may be read on another thread."""


class Position(msgspec.Struct):
    next_offset: int = 0
    now_ms: int = 0
    epoch: int = 0
    version: int | None = None
    announced: bool = True
    marks: Marks = {}


class Rewind(Exception):
    """Memory can no longer be trusted. Restore, and read again from the checkpoint."""


Step = tuple[int, int]
"""An inbox offset, and the step's place within that record."""
WHOLE_RECORD, PARK_ONLY = -1, -2


class Owner:
    def __init__(
        self,
        core_type: type[Core],
        partition: int,
        partitions: int,
        partition_of: Callable[[str], int],
        store: Store,
        log: Log,
        codecs: Callable[[Topic], Codec] = codec_for,
    ) -> None:
        self._core_type, self._store, self._log, self._codecs = core_type, store, log, codecs
        self._new_context = partial(Context, partition, partitions, partition_of, store)
        self._poisoned: dict[Step, str] = {}
        self._committing: tuple[Future[int], list[StoredRow]] | None = None
        self._skew_ms: int | None = None
        self._ticked_ms: int | None = None
        self.partition = partition

    def restore(self) -> int:
        """Build a core from the store, which the caller has brought up to date. Gives the offset to read from."""
        self.finish_checkpoint(wait=True)
        saved = self._store.get(POSITION, "")
        position = self._position = msgspec.msgpack.decode(saved, type=Position) if saved else Position()
        self.context = self._new_context()
        self.context.now_ms = position.now_ms
        self.core = self._core_type(self.context)
        self.unsaved_work = 0
        """Since the last checkpoint began: a step counts one, and so does a kilobyte of input."""
        if position.version != self.core.VERSION:
            # The epoch is committed before anything is sent in it, so no two versions ever share one.
            position.epoch, position.version, position.announced = position.epoch + 1, self.core.VERSION, saved is None
            self._begin_commit()
            self.finish_checkpoint(wait=True)
        if not position.announced:
            self.context.offset = position.next_offset - 1
            self.core.announce()
            self._send(self._stamped_outputs())
            position.announced = True
        return position.next_offset

    @property
    def next_offset(self) -> int:
        return self._position.next_offset

    def read(self, record: Record, local_ms: int) -> None:
        """Handle the next inbox record. Nothing is sent until the whole of it has been handled."""
        position, context = self._position, self.context
        if record.offset < position.next_offset:
            return
        # Outside the net below: failing to look a schema up, or to read a newer release, is not the record's fault.
        try:
            batch: Batch | Undecodable = self._codecs(self.core.INBOX).decode(record.value)
        except Undecodable as error:
            batch = error
        context.offset, context.now_ms = record.offset, max(context.now_ms, record.time_ms)
        self._steps, self._step = 0, WHOLE_RECORD
        if self._skew_ms is None or record.time_ms - local_ms > self._skew_ms:
            self._skew_ms = record.time_ms - local_ms
        try:
            self._handle(record, batch, local_ms)
            while context.parked:
                message, reason = context.parked.pop(0)
                self._park(self._encoded([message]), reason)
            outputs = self._stamped_outputs()
        except (MemoryError, OSError, sqlite3.Error):
            raise
        except Exception as error:
            # The same step throws for every owner, so each of them replays it in the same way.
            blamed = [(record.offset, step) for step in (self._step, WHOLE_RECORD, PARK_ONLY)]
            where = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"{type(error).__name__} in {where.name}, line {where.lineno}"  # its text may hold a secret
            logger.error("%s partition %d, offset %d: %s", self.core.NAME, self.partition, record.offset, reason)
            self._poisoned[next(step for step in blamed if step not in self._poisoned)] = reason
            raise Rewind from error
        self._send(outputs)
        position.next_offset, position.now_ms = record.offset + 1, context.now_ms
        self.unsaved_work += max(1, self._steps) + len(record.value or b"") // 1000
        if self._poisoned and record.offset >= max(self._poisoned)[0]:
            self._save_past_poison()

    def _save_past_poison(self) -> None:
        """Otherwise each record that throws would replay all those before it again."""
        self.finish_checkpoint(wait=True)
        self.checkpoint()
        self._poisoned.clear()

    def _handle(self, record: Record, batch: Batch | Undecodable, local_ms: int) -> None:
        if isinstance(batch, Undecodable):
            return self._park(record.value or b"", f"cannot be decoded: {batch}")
        stamp, messages = batch
        if not advance(self._position.marks, stamp):
            return None
        if reason := self._poisoned.get((record.offset, WHOLE_RECORD)):
            return self._give_up_on(messages, reason)
        self.core.begin_record(messages)
        for message in messages:
            if type(message) is Tick:
                self._ticked_ms, self._skew_ms = None, record.time_ms - local_ms
                self._fire_timers()
            else:
                self._take_step(self.core.handle, message)
        return self.core.end_record()

    def _fire_timers(self) -> None:
        context = self.context
        for due_ms, timer in context.timers.due(context.now_ms, TIMERS_FOR_ONE_TICK):
            if context.timers.claim(due_ms, timer):
                self._take_step(self.core.wake, timer)
        for archive in context.archives:
            archive.expire(context.now_ms, TIMERS_FOR_ONE_TICK)

    def _take_step(self, step: Callable[[Any], None], cause: Message | Timer) -> None:
        self._step = self._steps = self._steps + 1
        if self._poisoned and (reason := self._poisoned.get((self.context.offset, self._step))):
            self._park(self._encoded([cause]), reason)
            self.core.abandon(cause, reason)
        else:
            step(cause)
        self._step = WHOLE_RECORD

    def _give_up_on(self, messages: list[Message], reason: str) -> None:
        """No single step is to blame, so all are abandoned. If even that throws, the record is only parked."""
        self._park(self._encoded(messages), reason)
        if (self.context.offset, PARK_ONLY) not in self._poisoned:
            for message in messages:
                self.core.abandon(message, reason)
            self.core.end_record()

    def _encoded(self, causes: Sequence[Message | Timer]) -> bytes:
        return codec_for(self.core.INBOX).encode([cause if isinstance(cause, Message) else Tick() for cause in causes])

    def _park(self, value: bytes, reason: str) -> None:
        context = self.context
        value = value[: LARGEST_BYTES // 2]
        letter = DeadLetter(self.core.INBOX.name, self.partition, context.offset, context.now_ms, reason, value)
        context.send(DEAD_LETTERS, 0, letter)

    def _stamped_outputs(self) -> list[Output]:
        outputs: list[Output] = []
        for (topic, partition, key), messages in self.context.outputs.items():
            for run in split(messages):
                value = self._codecs(topic).encode(run, self._stamp(self.context.offset, len(outputs)))
                if len(value) > LARGEST_BYTES:
                    raise ValueError(f"an output of {len(value)} bytes would not fit {topic.name}")
                outputs.append(Output(topic, partition, key, value, topic.patient.issuperset(map(type, run))))
        self.context.outputs.clear()
        return outputs

    def _stamp(self, offset: int, index: int) -> Stamp:
        return Stamp(self.core.NAME, self.partition, self._position.epoch, offset, index)

    def _send(self, outputs: list[Output]) -> None:
        for output in sorted(outputs, key=lambda output: not output.topic.goes_first):
            self._log.send(output)

    def tick_if_due(self, local_ms: int) -> int:
        """Ask for the time if a timer is due by our guess at the broker's clock. Gives how long to wait."""
        if self._ticked_ms is not None and local_ms < self._ticked_ms + TICK_AGAIN_MS:
            return self._ticked_ms + TICK_AGAIN_MS - local_ms
        if self._ticked_ms is None and self._skew_ms is not None:
            wait_ms = self.context.next_due_ms() - max(local_ms + self._skew_ms, self.context.now_ms)
            if wait_ms > 0:
                return wait_ms
        self.post([Tick()])
        self._ticked_ms = local_ms
        return TICK_AGAIN_MS

    def post(self, messages: Sequence[Message]) -> None:
        """Write to this owner's own inbox, without a stamp."""
        self._log.send(Output(self.core.INBOX, self.partition, "", self._codecs(self.core.INBOX).encode(messages)))

    def checkpoint(self) -> None:
        """Begin to save what has changed. The order is what makes it safe:

        1. The broker has every output so far, since nobody will repeat them.
        2. Rows, views and the inbox position are committed in one transaction, which a fenced owner cannot do.
        3. Only then does the local store learn of them (`finish_checkpoint`).
        """
        if self._committing is None and self._log.flush():
            self._begin_commit()

    def _begin_commit(self) -> None:
        changes = self.context.take_changes()
        changes.append(Change((POSITION, "", msgspec.msgpack.encode(self._position), 0)))
        reached = ViewPosition(self._stamp(self._position.next_offset - 1, _LAST_INDEX), self._position.now_ms)
        # Encoding is left to the log's thread, so the core does not wait for it.
        rows = [change.row for change in changes]
        self._committing = (
            self._log.commit(chain(self._view_outputs(changes, reached), self._state_outputs(rows))),
            rows,
        )
        self.unsaved_work = 0

    def _view_outputs(self, changes: list[Change], reached: ViewPosition) -> Iterator[Output]:
        for change in changes:
            if topic := change.view_topic:
                (table, key, _, _), events = change.row, change.view()
                value = self._codecs(topic).encode(events) if events else None
                yield Output(topic, self.partition, f"{table}/{key}", value)
        for topic in dict.fromkeys(change.view_topic for change in changes if change.view_topic):
            yield Output(topic, self.partition, f"{POSITION}/", self._codecs(topic).encode([reached]))

    def _state_outputs(self, rows: list[StoredRow]) -> Iterator[Output]:
        topic = self.core.STATE
        for key, value in state_records(self._codecs(topic), rows):
            yield Output(topic, self.partition, key, value)

    def finish_checkpoint(self, wait: bool = False) -> bool:
        """Without `wait`, a few rows at a time, so that the inbox is not kept waiting. Says whether more are ready."""
        if self._committing is None or not (wait or self._committing[0].done()):
            return False
        (commit, rows), self._committing = self._committing, None
        reached = commit.result() + 1, self._position.now_ms
        if not wait and len(rows) > ROWS_AT_A_TIME:
            # The store keeps its old position, so after a crash it reads these rows again.
            self._store.apply(rows[-ROWS_AT_A_TIME:], *self._store.position())
            del rows[-ROWS_AT_A_TIME:]
            self._committing = commit, rows
            return True
        self._store.apply(rows, *reached)
        for archive in self.context.archives:
            archive.committed()
        return False
