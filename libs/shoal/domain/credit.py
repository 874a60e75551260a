"""How many tasks to hold beyond those that can run."""

import math

MEMORY_SECONDS = 0.25
MOST_AHEAD = 1024


class Credit:
    """Quick work needs a queue at hand, or the runner idles between batches. Slow work must have none, or tasks
    wait here while another runner idles. So a runner asks ahead for what it has shown it can do in a moment."""

    def __init__(self, horizon_seconds: float = 0.05) -> None:
        self._horizon_seconds = horizon_seconds
        self.reset()

    def reset(self) -> None:
        self.ahead = 0
        self._ended = self._busy_seconds = 0.0

    def note(self, ended: int, busy_seconds: float) -> None:
        kept = math.exp(-busy_seconds / MEMORY_SECONDS)
        self._ended = self._ended * kept + ended
        self._busy_seconds = self._busy_seconds * kept + busy_seconds
        earned = min(MOST_AHEAD, int(self._ended * self._horizon_seconds / max(self._busy_seconds, 0.001)))
        # Each change is a message to every scheduler partition, so small ones are not made.
        if earned >= min(2 * self.ahead, MOST_AHEAD) or earned < self.ahead // 8:
            self.ahead = earned
