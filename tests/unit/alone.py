"""A core's only owner, whose broker never fails and whose clock jumps."""

from concurrent.futures import Future

from shoal.messages.base import Tick


class Alone:
    """It is the owner's log. A subclass has `owner` and `now_ms`, and says how to `send` and `tell`."""

    def flush(self):
        return True

    def commit(self, outputs):
        (done := Future()).set_result(0)
        return done

    def checkpoint(self):
        self.owner.checkpoint()
        self.owner.finish_checkpoint(wait=True)

    def wait(self, duration_ms):
        until_ms = self.now_ms + duration_ms
        while self.owner.context.next_due_ms() <= until_ms:
            self.wait_for_timer()
        self.now_ms = until_ms

    def wait_for_timer(self):
        self.now_ms = max(self.now_ms, self.owner.context.next_due_ms())
        self.tell(Tick())
