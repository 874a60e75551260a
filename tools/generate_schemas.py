"""Writes each topic's Avro schema, and the table of topics in the docs, from the message classes."""

import ast
import inspect
import json
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect as types

from shoal.messages.base import Stamp
from shoal.messages.topics import DAY_MS, STREAM, TOPICS, Topic

ROOT = Path(__file__).parent.parent
PRIMITIVES: dict[type, str] = {
    types.StrType: "string",
    types.LiteralType: "string",
    types.IntType: "long",
    types.FloatType: "double",
    types.BoolType: "boolean",
    types.BytesType: "bytes",
}


def batch_schema(topic: Topic) -> dict[str, Any]:
    defined: set[type] = set()
    stamp = avro_type(types.type_info(Stamp), defined)
    messages = [avro_type(types.type_info(message), defined) for message in topic.messages]
    return {
        "type": "record",
        "name": topic.schema,
        "namespace": "shoal",
        "doc": "One Kafka record: a batch of messages, to be taken in order.",
        "fields": [
            {"name": "stamp", "type": ["null", stamp], "default": None, "doc": "Clients leave it null."},
            {"name": "messages", "type": {"type": "array", "items": messages}, "doc": "All for this partition."},
        ],
    }


def avro_type(info: types.Type, defined: set[type]) -> Any:
    match info:
        case types.StructType(cls=cls) if cls in defined:
            return cls.__name__
        case types.StructType(cls=cls):
            defined.add(cls)
            fields = [avro_field(field, field_docs(cls).get(field.name, ""), defined) for field in info.fields]
            return {"type": "record", "name": cls.__name__, "doc": one_line(cls.__doc__ or ""), "fields": fields}
        case types.VarTupleType(item_type=item):
            return {"type": "array", "items": avro_type(item, defined)}
        case types.UnionType(types=options):
            return ["null", *(avro_type(option, defined) for option in options if option != types.NoneType())]
    return PRIMITIVES[type(info)]


def avro_field(field: types.Field, doc: str, defined: set[type]) -> dict[str, Any]:
    described = {"name": field.name, "type": avro_type(field.type, defined)}
    if not field.required:
        described["default"] = json.loads(msgspec.json.encode(field.default))
    if isinstance(field.type, types.LiteralType):
        doc = f"One of: {', '.join(map(str, field.type.values))}. {doc}"
    return described | ({"doc": one_line(doc)} if doc else {})


def field_docs(cls: type) -> dict[str, str]:
    docs = {}
    for base in cls.__mro__[: cls.__mro__.index(msgspec.Struct)]:
        definition = ast.parse(inspect.getsource(base)).body[0]
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(doc))):
                    docs[name] = doc
    return docs


def one_line(text: str) -> str:
    return " ".join(text.split())


def topic_table() -> str:
    rows = [
        "# Topic table\n",
        "Written by `make generate` from `libs/shoal/messages/topics.py`. Each name follows the prefix `shoal.`.\n",
        "| Topic | Holds | Key | Schema | Partitions | Kept | Secrets |",
        "|---|---|---|---|---|---|---|",
    ]
    for topic in (*TOPICS, STREAM):
        retention = int(topic.settings.get("retention.ms", 0))
        span = f"{retention // DAY_MS} d" if retention >= DAY_MS else f"{retention * 24 // DAY_MS} h"
        kept = "compacted" if retention == 0 else "for ever" if retention < 0 else span
        schema = f"[{topic.schema}](../schemas/shoal_schemas/{topic.schema}.avsc)"
        cells = [f"`{topic.name}`", topic.purpose, topic.key, schema, "all" if topic.partitioned else "1", kept]
        rows.append(f"| {' | '.join(cells)} | {'yes' if topic.holds_secrets else 'no'} |")
    return "\n".join(rows) + "\n"


def generated_files() -> dict[Path, str]:
    schemas = {
        ROOT / "schemas/shoal_schemas" / f"{topic.schema}.avsc": json.dumps(batch_schema(topic), indent=1) + "\n"
        for topic in (*TOPICS, STREAM)
    }
    return schemas | {ROOT / "docs/topic-table.md": topic_table()}


if __name__ == "__main__":
    for path, text in generated_files().items():
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
            print(f"wrote {path.relative_to(ROOT)}", file=sys.stderr)
