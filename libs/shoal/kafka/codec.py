"""Batches of messages as Avro, in single-object encoding."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from io import BytesIO
from typing import Any, NamedTuple

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form

from shoal.messages.base import Message, Stamp
from shoal.messages.topics import Topic

MARKER = b"\xc3\x01"
HEADER_BYTES = 10
FULL_RECORD_BYTES = 1 << 20
"""A batch is split when it is larger than this."""


class Undecodable(Exception):
    """A record is not one of its topic's."""


class Batch(NamedTuple):
    stamp: Stamp | None
    messages: list[Any]


class Codec:
    def __init__(self, topic: Topic) -> None:
        self._name = topic.schema
        self._classes = {f"shoal.{cls.__name__}": cls for cls in topic.messages}
        self._names = {cls: name for name, cls in self._classes.items()}
        folder = files("shoal_schemas")
        self._header, self._schema = _load(folder.joinpath(f"{topic.schema}.avsc").read_text())
        # Earlier schemas are kept as NAME.N.avsc, so that their records stay readable.
        versions = (file for file in folder.iterdir() if file.name.startswith(f"{topic.schema}."))
        self._writers = dict(_load(file.read_text()) for file in versions)

    def encode(self, messages: Sequence[Message], stamp: Stamp | None = None) -> bytes:
        names = self._names
        plain = msgspec.to_builtins(messages, builtin_types=(bytes,))
        datum = {
            "stamp": stamp and ("shoal.Stamp", msgspec.structs.asdict(stamp)),
            # Naming the branch saves fastavro from trying each.
            "messages": [(names[type(message)], fields) for message, fields in zip(messages, plain, strict=True)],
        }
        buffer = BytesIO()
        buffer.write(self._header)
        schemaless_writer(buffer, self._schema, datum)
        return buffer.getvalue()

    def decode(self, value: bytes | None) -> Batch:
        header = (value or b"")[:HEADER_BYTES]
        writer = self._writers.get(header)
        if value is None or writer is None:
            raise Undecodable(f"it starts with {header.hex() or 'nothing'}, not {self._header.hex()} ({self._name})")
        buffer = BytesIO(value)
        buffer.seek(HEADER_BYTES)
        try:
            datum: Any = schemaless_reader(
                buffer,
                writer,
                None if header == self._header else self._schema,
                return_record_name=True,
                return_record_name_override=True,
            )
            stamp, classes, convert = datum["stamp"], self._classes, msgspec.convert
            if len(classes) == 1:  # fastavro names the branch only where there is a choice
                messages = [convert(fields, *classes.values()) for fields in datum["messages"]]
            else:
                messages = [convert(fields, classes[name]) for name, fields in datum["messages"]]
            return Batch(stamp and Stamp(**stamp), messages)
        except MemoryError:
            raise
        except Exception as error:
            raise Undecodable(f"it is not a valid {self._name}: {type(error).__name__}") from error


def split(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    """Cut a batch into runs that each make a record of modest size, or hold a single message."""
    if len(messages) == 1 or len(msgspec.msgpack.encode(messages)) <= FULL_RECORD_BYTES:
        yield messages
    else:
        yield from split(messages[: len(messages) // 2])
        yield from split(messages[len(messages) // 2 :])


@cache
def codec_for(topic: Topic) -> Codec:
    return Codec(topic)


@cache
def _load(text: str) -> tuple[bytes, Any]:
    schema = json.loads(text)
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")), parse_schema(schema)
