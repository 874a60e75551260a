"""How many of one receiver's deliveries the courier holds. The rest wait here, as ids, so their bodies stay on disk.

This decides only when a POST is made, and no output, so it need not survive a restore.
"""

from collections import OrderedDict

WINDOW = 1000


class Windows:
    def __init__(self) -> None:
        self._out: dict[str, set[str]] = {}
        self._behind: dict[str, OrderedDict[str, None]] = {}

    def enter(self, url: str, delivery_id: str) -> bool:
        """Says whether it may go now. If not, a later `leave` gives it."""
        out = self._out.setdefault(receiver := _receiver(url), set())
        if len(out) < WINDOW:
            out.add(delivery_id)
            return True
        self._behind.setdefault(receiver, OrderedDict())[delivery_id] = None
        return False

    def leave(self, url: str, delivery_id: str) -> str | None:
        """Gives the delivery that takes its place, if any."""
        receiver, successor = _receiver(url), None
        out, behind = self._out.get(receiver, set()), self._behind.get(receiver)
        if behind and delivery_id in out:
            out.add(successor := behind.popitem(last=False)[0])
        elif behind:
            behind.pop(delivery_id, None)
        out.discard(delivery_id)
        if not out:
            self._out.pop(receiver, None)
        if not behind:
            self._behind.pop(receiver, None)
        return successor


def _receiver(url: str) -> str:
    return url.partition("//")[2].partition("/")[0].partition("?")[0]
