"""Batches of messages as Avro. A header names the schema: by its fingerprint, or by its id in a schema registry."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from io import BytesIO
from types import NoneType
from typing import Any, NamedTuple, get_args

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form

from shoal.config import ConfigError
from shoal.messages.base import Message, Stamp
from shoal.messages.topics import Topic

MARKER = b"\xc3\x01"
HEADER_BYTES = 10
REGISTRY_MARKER, REGISTRY_HEADER_BYTES = b"\x00", 5
FULL_RECORD_BYTES = 1 << 20
"""A batch is split when it is larger than this."""


class Undecodable(Exception):
    """A record is not one of its topic's."""


class OtherRelease(ConfigError):
    """A record is sound, and only a newer Shoal can read it. To park or skip it would lose work."""


class Batch(NamedTuple):
    stamp: Stamp | None
    messages: list[Any]


class Writer(NamedTuple):
    """The schema that a header stands for."""

    schema_json: str
    is_shoals: bool


class Codec:
    def __init__(
        self, topic: Topic, header: bytes | None = None, look_up: Callable[[bytes], Writer | None] = lambda _: None
    ) -> None:
        """It writes with `header`, or else the schema's fingerprint. `look_up` is asked about headers that are new."""
        self._name, self._look_up = topic.schema, look_up
        self._classes = {f"shoal.{cls.__name__}": cls for cls in topic.messages}
        self._branches = {cls: (name, _optional_records(cls)) for name, cls in self._classes.items()}
        own_header, self._schema = load_schema(schema_json(topic))
        self.header = header or own_header
        # Earlier schemas are kept as NAME.N.avsc, so that their records stay readable.
        versions = (file for file in files("shoal_schemas").iterdir() if file.name.startswith(f"{topic.schema}."))
        self._writers = dict(load_schema(file.read_text()) for file in versions) | {self.header: self._schema}
        self._of_other_releases: set[bytes] = set()

    def encode(self, messages: Sequence[Message], stamp: Stamp | None = None) -> bytes:
        # Naming a union's branch saves fastavro from trying each.
        named = []
        for message, fields in zip(messages, msgspec.to_builtins(messages, builtin_types=(bytes,)), strict=True):
            name, optional = self._branches[type(message)]
            for field, record in optional:
                if fields[field] is not None:
                    fields[field] = record, fields[field]
            named.append((name, fields))
        datum = {"stamp": stamp and ("shoal.Stamp", msgspec.structs.asdict(stamp)), "messages": named}
        buffer = BytesIO()
        buffer.write(self.header)
        schemaless_writer(buffer, self._schema, datum)
        return buffer.getvalue()

    def decode(self, value: bytes | None) -> Batch:
        value = value or b""
        header = value[: REGISTRY_HEADER_BYTES if value.startswith(REGISTRY_MARKER) else HEADER_BYTES]
        writer = self._writers.get(header) or self._learn(header)
        buffer = BytesIO(value)
        buffer.seek(len(header))
        try:
            if writer is not self._schema:
                buffer = self._rewritten(buffer, writer)
            datum: Any = schemaless_reader(
                buffer, self._schema, return_record_name=True, return_record_name_override=True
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
            if header in self._of_other_releases:
                raise OtherRelease(f"a newer Shoal wrote {self._name} that this one cannot read; upgrade it") from error
            raise Undecodable(f"it is not a valid {self._name}: {type(error).__name__}") from error

    def _rewritten(self, body: BytesIO, writer: Any) -> BytesIO:
        """In our own schema, since it is the writer's that decides which branches fastavro names."""
        datum, ours = schemaless_reader(body, writer, self._schema, return_record_name=True), BytesIO()
        schemaless_writer(ours, self._schema, datum)
        ours.seek(0)
        return ours

    def _learn(self, header: bytes) -> Any:
        found = self._look_up(header) if header.startswith((MARKER, REGISTRY_MARKER)) else None
        try:
            own_header, writer = load_schema(found.schema_json if found else "")
            is_ours = writer["name"] == self._schema["name"]
        except Exception:  # a registry also holds schemas that are not Avro
            is_ours = False
        if not (found and is_ours):
            raise Undecodable(f"it starts with {header.hex() or 'nothing'}, not {self.header.hex()} ({self._name})")
        if found.is_shoals and own_header not in self._writers:
            self._of_other_releases.add(header)
        return self._writers.setdefault(header, self._writers.get(own_header, writer))


@cache
def _optional_records(cls: type[Message]) -> list[tuple[str, str]]:
    """Each field that holds a message or nothing, and that message's Avro name."""
    options = ((field.name, get_args(field.type)) for field in msgspec.structs.fields(cls))
    return [(name, f"shoal.{types[0].__name__}") for name, types in options if NoneType in types]


@lru_cache(4096)
def avro_long(number: int) -> bytes:
    buffer = BytesIO()
    schemaless_writer(buffer, "long", number)
    return buffer.getvalue()


def split(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    """Cut a batch into runs that each make a record of modest size, or hold a single message."""
    if len(messages) == 1 or len(msgspec.msgpack.encode(messages)) <= FULL_RECORD_BYTES:
        yield messages
    else:
        yield from split(messages[: len(messages) // 2])
        yield from split(messages[len(messages) // 2 :])


@cache
def codec_for(topic: Topic) -> Codec:
    """Knows only this release's schemas. For records from a broker, there is `Cluster.codec_for`."""
    return Codec(topic)


def schema_json(topic: Topic) -> str:
    return files("shoal_schemas").joinpath(f"{topic.schema}.avsc").read_text()


@cache
def load_schema(text: str) -> tuple[bytes, Any]:
    """Its single-object header, and the schema parsed."""
    schema = json.loads(text)
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")), parse_schema(schema)
