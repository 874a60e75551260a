"""A checkpoint's rows as the records of a state topic."""

from collections.abc import Iterable, Iterator

from shoal.core.tables import StoredRow
from shoal.kafka.codec import Codec, avro_long
from shoal.messages.base import StateRow


def state_records(codec: Codec, rows: Iterable[StoredRow]) -> Iterator[tuple[str, bytes | None]]:
    """Each row's key and value. All have one shape, and filling that in costs a fifth of encoding them."""
    empty = codec.encode([StateRow(b"", 0)])
    start, end = empty[:-3], empty[-1:]  # between them are the value's length and the expiry, a byte each
    for table, key, value, expires_ms in rows:
        yield f"{table}/{key}", value and b"".join((start, avro_long(len(value)), value, avro_long(expires_ms), end))


def stored_row(codec: Codec, key: bytes, value: bytes | None) -> StoredRow:
    """A record, as the store keeps it."""
    table, _, name = key.decode().partition("/")
    if value is None:
        return table, name, None, 0
    (row,) = codec.decode(value).messages
    return table, name, row.value, row.expires_ms
