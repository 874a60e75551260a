"""A stream's message as a Kafka record, and its index.

A record is the Avro of one `StreamMessage`. All but its data's length is at a fixed place, so it is packed here in a
tenth of the time that the general codec takes.
"""

import struct
from collections.abc import Sequence

from shoal.domain.problems import Refusal
from shoal.domain.values import preview
from shoal.kafka.codec import avro_long, codec_for
from shoal.messages.hatchery import StreamMessage
from shoal.messages.topics import STREAM
from shoal.stubs.scynet_pb2 import DataMessage

Entry = tuple[int, int, DataMessage, int]
"""A message's order, place, itself, and its size in bytes."""
ENTRY_BYTES = 200
"""Counted for each entry beside its data, so that empty messages too fill a buffer."""

# A place is a partition and an offset. An index is a place and the number of seeks before its delivery, in decimal.
PARTITION_SHIFT, SEEKS_SHIFT = 50, 56
OFFSET_MASK, PLACE_MASK = (1 << PARTITION_SHIFT) - 1, (1 << SEEKS_SHIFT) - 1
_LONGEST_INDEX = 30

_KEY = b"\xff" * 8
_START, _, _REST = codec_for(STREAM).encode([StreamMessage(_KEY, _KEY, b"")]).partition(_KEY)
_BETWEEN, _END = _REST[:1], _REST[-1:]
_HEAD = struct.Struct(f">{len(_START)}sQcQ")


def encode(key: int, order: int, data: bytes) -> bytes:
    return b"".join((_HEAD.pack(_START, key, _BETWEEN, order), avro_long(len(data)), data, _END))


def decode(value: bytes, time_ms: int) -> tuple[int, int, bytes]:
    """Its key, order and data. A record that another Kafka client wrote in a form of its own is all data."""
    start = _HEAD.size
    if len(value) < start + 2 or not value.startswith(_START):
        return max(time_ms, 0), time_ms * 1_000_000, value
    _, key, _, order = _HEAD.unpack_from(value)
    while value[start] & 0x80 and start < len(value) - 1:
        start += 1
    return key, order, value[start + 1 : -1]


def parse_indexes(indexes: Sequence[str], field: str, ends: Sequence[int]) -> list[int]:
    """`ends` has each partition's next offset."""
    numbers = []
    for index in indexes:
        number = _number(index, field)
        partition = (number & PLACE_MASK) >> PARTITION_SHIFT
        if partition >= len(ends) or number & OFFSET_MASK >= ends[partition]:
            raise Refusal.of(400, f"{field} {index} is not the index of any message in this stream")
        numbers.append(number)
    return numbers


def partition_in(index: str, field: str) -> int:
    return (_number(index, field) & PLACE_MASK) >> PARTITION_SHIFT


def _number(index: str, field: str) -> int:
    if not (index.isascii() and index.isdigit() and len(index) <= _LONGEST_INDEX):
        raise Refusal.of(400, f"{field} {preview(index)} is not an index; quote the index of a message")
    return int(index)
