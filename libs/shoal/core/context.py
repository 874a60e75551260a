"""A core, and all that it may know of the world."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from shoal.core.tables import NEVER_MS, Archive, Change, Row, Stored, Table, View
from shoal.core.timers import Timer, Timers
from shoal.messages.base import Message
from shoal.messages.topics import Topic

Destination = tuple[Topic, int, str]
"""A topic, a partition and a key."""


class Context:
    def __init__(self, partition: int, partitions: int, partition_of: Callable[[str], int], stored: Stored) -> None:
        self.partition = partition
        self.partitions = partitions
        self.partition_of = partition_of
        self.now_ms = 0
        """The largest broker time read so far."""
        self.offset = 0
        """Of the inbox record being handled."""
        self.timers = Timers()
        self.outputs: dict[Destination, list[Message]] = {}
        self.effects: list[Any] = []
        """Work for the shell, such as a call to make. Dropped during replay; see `Core.unfinished_effects`."""
        self.parked: list[tuple[Message, str]] = []
        """Commands that were refused with nobody to answer, and why. They become dead letters."""
        self.tables: list[Table[Any]] = []
        self.archives: list[Archive[Any]] = []
        self._stored = stored

    def table(self, name: str, row_type: type[Row], view: View[Row] | None = None) -> Table[Row]:
        table = Table(name, row_type, self._stored, view)
        self.tables.append(table)
        return table

    def archive(
        self,
        name: str,
        row_type: type[Row],
        view: View[Row] | None = None,
        on_expiry: Callable[[str, Row], None] | None = None,
    ) -> Archive[Row]:
        archive = Archive(name, row_type, self._stored, view, on_expiry)
        self.archives.append(archive)
        return archive

    def send(self, topic: Topic, partition: int, message: Message, key: str = "") -> None:
        self.outputs.setdefault((topic, partition, key), []).append(message)

    def tell(self, topic: Topic, message: Message) -> None:
        """Send to this owner's own partition of a topic, as all events of a feed must be."""
        self.outputs.setdefault((topic, self.partition, ""), []).append(message)

    def tell_all(self, topic: Topic, messages: list[Message]) -> None:
        self.outputs.setdefault((topic, self.partition, ""), []).extend(messages)

    def take_changes(self) -> list[Change]:
        live = [change for table in self.tables for change in table.take_changes()]
        return live + [change for archive in self.archives for change in archive.take_changes()]

    def next_due_ms(self) -> int:
        # Expiry is not urgent, so it is done a second's worth at a time.
        expiry_ms = min((archive.next_expiry_ms for archive in self.archives), default=NEVER_MS) + 1000
        timer_ms = self.timers.next_due_ms()
        return expiry_ms if timer_ms is None else min(timer_ms, expiry_ms)


class Core(ABC):
    NAME: ClassVar[str]
    INBOX: ClassVar[Topic]
    STATE: ClassVar[Topic]
    VERSION: ClassVar[int]
    """Raise it whenever the same records could lead to other outputs."""

    @abstractmethod
    def __init__(self, context: Context) -> None:
        """Declare the tables, then rebuild indexes and timers from their rows. Sends nothing."""

    @abstractmethod
    def handle(self, message: Any) -> None: ...

    @abstractmethod
    def wake(self, timer: Timer) -> None: ...

    @abstractmethod
    def announce(self) -> None:
        """A new epoch has begun: tell all live work again."""

    @abstractmethod
    def abandon(self, cause: Message | Timer, reason: str) -> None:
        """Called in place of a step that threw, on the state from before it: fail whatever the step was about."""

    def begin_record(self, messages: Sequence[Any]) -> None:  # noqa: B027
        """Called before an inbox record's first message, to read ahead. It may change nothing."""

    def end_record(self) -> None:  # noqa: B027
        """Called after an inbox record's last message, for outputs that are cheaper in bulk."""

    def unfinished_effects(self) -> list[Any]:
        """The effects that have no report yet, to be done by an owner that has just caught up."""
        return []
