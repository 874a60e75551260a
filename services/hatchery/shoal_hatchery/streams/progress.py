"""What a subscription has acknowledged in one partition, as an offset commit.

The committed offset is the first message that is not acknowledged. The commit's metadata tells which of the later ones
are, so one write saves both. A broker takes 4096 characters there: enough to list FEW_HOLES offsets, or to map
SHORT_SPAN of them. Delivery pauses where neither would do.
"""

from base64 import b64decode, b64encode
from itertools import accumulate, islice, pairwise, takewhile

FEW_HOLES, SHORT_SPAN = 400, 23_000


class Progress:
    def __init__(self, offset: int) -> None:
        self.frontier = offset
        """Nothing from here on has been delivered."""
        self.open: dict[int, None] = {}
        """The offsets before the frontier that are not acknowledged, in rising order."""
        self.top = offset
        """Every offset from here to the frontier is open."""

    @property
    def committable(self) -> int:
        return next(iter(self.open), self.frontier)

    @property
    def done(self) -> int:
        return self.frontier - len(self.open)

    def limit(self) -> int:
        """The frontier may advance to here."""
        return max(self.committable + SHORT_SPAN, self.frontier + FEW_HOLES - len(self.open))

    def pass_to(self, offset: int) -> None:
        """There are no messages between the frontier and this offset."""
        if offset > self.frontier:
            self.frontier = self.top = offset

    def acknowledge(self, offset: int) -> bool:
        """False if it is too far ahead to be recorded."""
        if offset >= self.frontier:  # an earlier owner delivered it, and died before saying so
            if offset >= self.limit():
                return False
            self.open.update(dict.fromkeys(range(self.frontier, offset)))
            self.frontier = offset + 1
        self.open.pop(offset, None)
        if offset >= self.top:
            self.top = offset + 1
        return True

    def to_commit(self, seeks: int) -> tuple[int, str]:
        base = self.committable
        top = max(base, self.top)
        holes = [offset - base for offset in takewhile(top.__gt__, self.open)]
        if len(holes) <= FEW_HOLES:
            form, text = "list", ",".join(f"{after - before:x}" for before, after in pairwise([0, *holes]))
        else:
            bits = bytearray(holes[-1] // 8 + 1)
            for hole in holes:
                bits[hole >> 3] |= 1 << (hole & 7)
            form, text = "map", b64encode(bits).decode()
        return base, f"shoal {seeks} {top - base} {self.frontier - base} {form} {text}"

    @classmethod
    def from_commit(cls, base: int, metadata: str, seeks: int) -> "Progress | None":
        """None if there is no commit, or it is from before the last seek."""
        if base < 0:
            return None
        progress = cls(base)
        if not metadata.startswith("shoal "):  # an operator has reset the group with Kafka's own tools
            return progress
        committed_seeks, top, frontier, form, text = islice(metadata.split(" "), 1, None)
        if int(committed_seeks) != seeks:
            return None
        if form == "list":
            holes = list(accumulate(int(step, 16) for step in text.split(",") if step))
        else:
            bits = b64decode(text)
            holes = [hole for hole in range(8 * len(bits)) if bits[hole >> 3] >> (hole & 7) & 1]
        progress.open = dict.fromkeys(base + hole for hole in (*holes, *range(int(top), int(frontier))))
        progress.top, progress.frontier = base + int(top), base + int(frontier)
        return progress
