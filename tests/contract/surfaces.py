"""The protos and the OpenAPI documents as sets of facts, one a line. A fact that a client may rely on must stay."""

import json

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from shoal.stubs import scynet_pb2, streams_pb2, workers_pb2
from shoal_agenda_api.http.openapi import describe
from shoal_agenda_api.routes import ROUTES


def proto_facts():
    """Only what is on the wire, so a field may be renamed."""
    for module in (scynet_pb2, streams_pb2, workers_pb2):
        file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        yield from _members(file.package, file.message_type, file.enum_type)
        for service in file.service:
            for call in service.method:
                takes, gives = "stream " * call.client_streaming, "stream " * call.server_streaming
                yield f"{file.package}.{service.name}/{call.name}({takes}{call.input_type}) {gives}{call.output_type}"


def _members(scope, messages, enums):
    for enum in enums:
        yield from (f"{scope}.{enum.name} {value.number} {value.name}" for value in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        for field in message.field:
            repeated = "repeated " * (field.label == field.LABEL_REPEATED)
            yield f"{name} {field.number} {repeated}{field.type_name or FieldDescriptorProto.Type.Name(field.type)}"
        yield from _members(name, message.nested_type, message.enum_type)


def api_document():
    return json.loads(json.dumps(describe(ROUTES)))


def openapi_facts(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            for parameter in operation["parameters"]:
                yield f"{route} {parameter['in']} {parameter['name']} {parameter['schema']['type']}"
                yield from [f"{route} requires {parameter['name']}"] * parameter.get("required", False)
            for status, reply in operation["responses"].items():
                for content in reply.get("content", {}).values():
                    items = content["schema"].get("properties", {}).get("all", {}).get("items", content["schema"])
                    yield f"{route} gives {status} {_shape(items)}"
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield f"{route} takes {_shape(content['schema'])}"
                taken = document["components"]["schemas"].get(_shape(content["schema"]), {})
                yield from (f"{route} requires {field}" for field in taken.get("required", ()))
    for name, schema in document["components"]["schemas"].items():
        for field, described in schema.get("properties", {}).items():
            yield from (f"{name}.{field} {_shape(option)}" for option in _options(described))
        yield from (f"{name}.{field} is always there" for field in schema.get("required", ()))


def _options(schema):
    return [{"const": value} for value in schema["enum"]] if "enum" in schema else schema.get("anyOf", [schema])


def _shape(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "items" in schema:
        return f"[{_shape(schema['items'])}]"
    return str(schema.get("const") or schema.get("type", "any"))


def breaks(old, new):
    """What is gone, and what an old request would now lack."""
    routes = {fact.partition(" gives ")[0] for fact in old}
    gone = [f"no longer: {fact}" for fact in old - new if " requires " not in fact]
    return sorted(gone + [f"now: {fact}" for fact in new - old if fact.partition(" requires ")[0] in routes - {fact}])


SURFACES = {"protos": lambda: set(proto_facts()), "openapi": lambda: set(openapi_facts(api_document()))}
