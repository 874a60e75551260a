"""A released Avro schema with golden bytes, and what would break those who use it."""

import io
import json
from itertools import count

import msgspec
from fastavro import schemaless_reader
from msgspec import inspect as types

from shoal.kafka.codec import HEADER_BYTES, codec_for, load_schema, schema_json
from shoal.messages.base import Stamp
from shoal.messages.topics import STREAM, TOPICS

SCHEMAS = {topic.schema: topic for topic in (*TOPICS, STREAM)}


def release_of(topic):
    """All that is kept of a schema. Each message is a record of its own, with no field left at its default."""
    choices, numbers = {}, count(1)
    samples = [_sample(types.type_info(message), "", choices, numbers) for message in topic.messages]
    stamp = Stamp("source", 1, 2, 3, 4)
    return {
        "schema": json.dumps(_without_docs(json.loads(schema_json(topic))), separators=(",", ":")),
        "choices": choices,
        "records": {type(sample).__name__: codec_for(topic).encode([sample], stamp).hex() for sample in samples},
    }


def header_of(release):
    return load_schema(release["schema"])[0]


def breaks(old, new):
    """Why the two could not run side by side. A new message is allowed: an old replica stops at it."""
    found = [f"{name} is gone" for name in old["records"].keys() - new["records"].keys()]
    for name in old["records"].keys() & new["records"].keys():
        for writer, reader, words in ((old, new, "the new cannot read"), (new, old, "the old cannot read")):
            try:
                _read(writer, name, reader)
            except Exception as error:
                found.append(f"{words} {name}: {str(error)[:200]}")
    for field in old["choices"].keys() & new["choices"].keys():
        before, after = set(old["choices"][field]), set(new["choices"][field])
        found += [f"{field} no longer takes {value!r}" for value in before - after]
        if header_of(old) == header_of(new):
            advice = "under the same fingerprint, so an old replica would take it for garbage; add a field as well"
            found += [f"{field} gains {value!r} {advice}" for value in after - before]
    return found


def golden(release, name):
    """The message as those who were built against the release see it."""
    return _read(release, name, release)["messages"][0]


def _read(writer, name, reader):
    body = io.BytesIO(bytes.fromhex(writer["records"][name])[HEADER_BYTES:])
    return schemaless_reader(body, load_schema(writer["schema"])[1], load_schema(reader["schema"])[1])


def _sample(info, field, choices, numbers):
    match info:
        case types.StructType(cls=cls, fields=fields):
            return cls(*(_sample(each.type, f"{cls.__name__}.{each.name}", choices, numbers) for each in fields))
        case types.VarTupleType(item_type=item):
            return (_sample(item, field, choices, numbers),)
        case types.UnionType(types=options):
            return _sample(next(each for each in options if each != types.NoneType()), field, choices, numbers)
        case types.LiteralType(values=values):
            choices[field] = list(values)
            return values[-1]
    number = next(numbers)
    plain = {types.StrType: f"é{number}", types.IntType: number, types.FloatType: number / 4, types.BoolType: True}
    return (plain | {types.BytesType: b"\xff%d" % number})[type(info)]


def _without_docs(schema):
    if isinstance(schema, dict):
        return {key: _without_docs(value) for key, value in schema.items() if key != "doc"}
    return list(map(_without_docs, schema)) if isinstance(schema, list) else schema


def as_plain(message):
    return json.loads(msgspec.json.encode(message))
