"""A whole catalog in one file, checked before any of it is applied."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from shoal.domain.catalog import ENTRY_TYPES
from shoal.domain.problems import Refusal, child_path, from_validation, which_of
from shoal.domain.values import Json
from shoal.messages.base import Problem

if TYPE_CHECKING:
    from shoal.client.administration import Kind

SECTIONS: "dict[str, Kind]" = {
    "resourcePools": "resourcepool",
    "customers": "customer",
    "insights": "insight",
    "limits": "limit",
    "templates": "agendatemplate",
    "schedules": "schedule",
}
"""Each comes after those that it can point at."""
_COMPUTED_FIELDS = ("insightIds", "global")
"""What a GET adds, so that its entries can be applied again."""


class Change(NamedTuple):
    path: str
    kind: "Kind"
    entry: dict[str, Json]


def read_catalog(document: dict[str, Json]) -> list[Change]:
    """In the order to apply them. Raises a Refusal with every problem found."""
    problems = [Problem(child_path("$", key), _unknown(key, [*SECTIONS])) for key in document if key not in SECTIONS]
    changes: dict[tuple[str, str], Change] = {}
    for section, kind in SECTIONS.items():
        entries = document.get(section) or []
        if type(entries) is not list:
            problems.append(Problem(f"$.{section}", "must be a list of entries, each with an id"))
            continue
        for place, entry in enumerate(entries):
            change = Change(f"$.{section}[{place}]", kind, entry)
            if found := list(_problems(change)):
                problems += found
            elif (first := changes.setdefault((kind, entry["id"]), change)) is not change:
                problems.append(Problem(f"{change.path}.id", f"is already the id of {first.path}"))
    if problems:
        raise Refusal(422, problems)
    return list(changes.values())


def _problems(change: Change) -> Iterator[Problem]:
    if type(change.entry) is not dict or change.entry.get("id") in (None, ""):
        yield Problem(change.path, "must be an object with an id, so that applying it again changes nothing")
        return
    known = [field.encode_name for field in msgspec.structs.fields(ENTRY_TYPES[change.kind])]
    given = {key: value for key, value in change.entry.items() if value is not None and key not in _COMPUTED_FIELDS}
    # The API drops unknown fields, as POP does. In a file that is a misspelt limit, silently gone.
    yield from (Problem(child_path(change.path, key), _unknown(key, known)) for key in given if key not in known)
    try:
        msgspec.convert(given, ENTRY_TYPES[change.kind], strict=False)
    except msgspec.ValidationError as error:
        yield from_validation(error, change.path, ENTRY_TYPES[change.kind])


def _unknown(key: str, known: list[str]) -> str:
    return f"is not known here{which_of(key, known)}"
