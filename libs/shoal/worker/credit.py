"""How many tasks to hold beyond those that can run."""

import math

HORIZON_SECONDS = 0.05
MEMORY_SECONDS = 0.25
MOST_AHEAD = 256


class Credit:
    """Quick functions need a queue at hand, or the worker idles between batches. Slow ones must have none, or tasks
    wait here while another worker idles. So a worker asks ahead for what it has shown it can do in 50 ms."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.ahead = 0
        self._ended = self._busy_seconds = 0.0

    def note(self, ended: int, busy_seconds: float) -> None:
        kept = math.exp(-busy_seconds / MEMORY_SECONDS)
        self._ended = self._ended * kept + ended
        self._busy_seconds = self._busy_seconds * kept + busy_seconds
        earned = min(MOST_AHEAD, int(self._ended * HORIZON_SECONDS / max(self._busy_seconds, 0.001)))
        # Each change is a message to every scheduler partition, so small ones are not made.
        if earned >= min(2 * self.ahead, MOST_AHEAD) or earned < self.ahead // 8:
            self.ahead = earned
