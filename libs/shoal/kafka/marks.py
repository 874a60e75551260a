"""Dropping the records that an owner repeats after a crash."""

from shoal.messages.base import Stamp

Marks = dict[str, tuple[int, int, int]]
"""For one partition that is being read: the last stamp from each source. Save it together with its effects."""


def advance(marks: Marks, stamp: Stamp | None) -> bool:
    """Move the source's mark to the stamp, and say whether the record is new."""
    if stamp is None:
        return True
    source, place = f"{stamp.source}/{stamp.partition}", (stamp.epoch, stamp.offset, stamp.index)
    if source in marks and place <= marks[source]:
        return False
    marks[source] = place
    return True
