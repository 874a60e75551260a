"""What the scheduler's parts share."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shoal_scheduler.core.scheduler import Scheduler


class Part:
    """One of the scheduler's jobs. It reaches the others through `scheduler`."""

    def __init__(self, scheduler: "Scheduler") -> None:
        self.scheduler, self.context, self.book = scheduler, scheduler.context, scheduler.book
        self.restore()

    def restore(self) -> None:
        """Declare tables, and rebuild what follows from them."""
