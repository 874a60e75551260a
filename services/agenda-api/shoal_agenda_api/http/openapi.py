"""The OpenAPI document, from the table of routes."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from shoal.messages.base import Problem
from shoal_agenda_api.http.envelope import JSON, ErrorResponse
from shoal_agenda_api.http.routing import Route
from shoal_agenda_api.shapes import AgendaProgress

_TEXT, _COUNT, _FLAG = {"type": "string"}, {"type": "integer", "minimum": 0}, {"type": "boolean"}
_PARAMETERS: dict[str, tuple[dict[str, Any], str]] = {
    "wait": ({"type": "number", "minimum": 0}, "Seconds to hold the reply until there is something to tell"),
    "limit": ({"type": "integer", "minimum": 1}, "The length of a page: 100 by default, and never over 1,000"),
    "cursor": (_TEXT, "The `next` of the page before"),
    "after": (_COUNT, "Only from this time on, in epoch milliseconds"),
    "before": (_COUNT, "Only before this time, in epoch milliseconds"),
    "state": (_TEXT, "Only in these states, with commas between"),
    "search": (_TEXT, "Only with this text in the id, title, link id or customer"),
    "customerId": (_TEXT, "Only this customer's"),
    "id": (_TEXT, "As the id in a path"),
    "byFields": (_TEXT, "Only these fields, required or not, with commas between"),
    "byCount": (_FLAG, "Only the count"),
    "operations": (_FLAG, "Whether to include operationProgress"),
    "operation": (_TEXT, "An operation's full name"),
    "attempt": (_COUNT, "An attempt's number"),
    "parent": ({"type": "integer", "minimum": -1}, "Only inside this operation, by number; -1 is the top level"),
    "unlike": (_TEXT, "With `wait`: hold while the reply would have this digest"),
    "since": (_COUNT, "Only what has changed after this version"),
}
_FAILURES = {
    "400": "The request cannot be read",
    "401": "The token is missing, expired or revoked",
    "403": "The token may not do this",
    "404": "There is no such thing, or it is another customer's",
    "409": "It conflicts with what there is",
    "413": "The body is too large",
    "422": "The request is not valid",
    "429": "The customer is over a cap; see Retry-After",
    "503": "The outcome is unknown; send it again after Retry-After",
}


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    shapes = [*{shape: None for route in routes for shape in (route.gives, route.takes) if shape}]
    shapes += [AgendaProgress, ErrorResponse, Problem]
    found, components = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(shapes, found, strict=True))
    failure = _content(_envelope({}, errorResponse=schemas[ErrorResponse]))
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Shoal",
            "version": version("shoal"),
            "description": "Every path is also at /{stage}/…, and with POP's habits at /{stage}/pop/….",
        },
        "security": [{"bearer": []}, {"basic": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "responses": {status: {"description": text, "content": failure} for status, text in _FAILURES.items()},
            "securitySchemes": {scheme: {"type": "http", "scheme": scheme} for scheme in ("bearer", "basic")},
        },
    }


def _operation(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    parameters = [{"name": "id", "in": "path", "required": True, "schema": _TEXT}] if "{id}" in route.path else []
    for name in route.query:
        schema, text = _PARAMETERS.get(name, (_TEXT, "Only those with this value"))
        parameters.append({"name": name, "in": "query", "description": text, "schema": schema})
    warnings = {"type": "array", "items": schemas[Problem]}
    extras = {"next": _TEXT, "stale": _FLAG, "warnings": warnings, "progress": schemas[AgendaProgress]}
    success = _content(_envelope(schemas[route.gives], **extras)) if route.gives else {"text/plain": {"schema": _TEXT}}
    operation = {
        "operationId": "_".join([route.method.lower(), *re.findall(r"\w+", route.path)]),
        "summary": route.summary,
        "tags": [route.path.split("/")[1]],
        "parameters": parameters,
        "responses": {
            str(route.status): {"description": "Success", "content": success},
            **{status: {"$ref": f"#/components/responses/{status}"} for status in _FAILURES},
        },
    }
    if route.takes:
        operation["requestBody"] = {"content": {JSON: {"schema": schemas[route.takes], "example": route.example}}}
    return operation


def _envelope(item: dict[str, Any], **more: Any) -> dict[str, Any]:
    fields = {"all": {"type": "array", "items": item}, "count": _COUNT, "error": _FLAG}
    return {"type": "object", "required": list(fields), "properties": fields | {"cid": _TEXT} | more}


def _content(schema: dict[str, Any]) -> dict[str, Any]:
    return {JSON: {"schema": schema}}
