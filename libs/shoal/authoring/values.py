"""Stand-ins for values that exist only when an agenda runs, and conditions on them."""

import re
import secrets
from typing import Any, NoReturn

from shoal.domain.references import escape
from shoal.domain.values import Json

# Until an agenda is written out, a reference is text that no data can imitate. So it works inside an f-string, while
# an `@<` in the author's own data stays text.
_NONCE = secrets.token_hex(8)
_MARK = re.compile(rf"@{_NONCE}\.(\d+)<([^>]*)>")
_ANY_AGENDA = 0
_AT_SIGN = "@<pop.agendaId::/at?@>"
"""An `@` just before a reference would escape it, so it is written as the default of a pointer that finds nothing."""


class Condition:
    """For `when`. Combine with `&`, `|` and `~`."""

    def __init__(self, operator: str, operands: Any) -> None:
        self._form: Any = {operator: operands}

    def __and__(self, other: "Condition") -> "Condition":
        return Condition("all", [self, other])

    def __or__(self, other: "Condition") -> "Condition":
        return Condition("any", [self, other])

    def __invert__(self) -> "Condition":
        return Condition("not", self)

    def __bool__(self) -> NoReturn:
        raise TypeError("this is known only when the agenda runs; pass it as `when`, and combine with &, | and ~")


class Reference(Condition):
    """Index it to point inside the value, and compare it to make a condition."""

    def __init__(self, name: str, agenda: int = _ANY_AGENDA, pointer: str = "", default: str | None = None) -> None:
        if ">" in name or "::" in name or "@<" in name:
            raise ValueError(f"a reference cannot name {name!r}; leave '>', '::' and '@<' out of the name")
        self._name, self._agenda, self._pointer, self._default = name, agenda, pointer, default
        self._inside = name + (f"::{pointer or '/'}?{default}" if default is not None else pointer and f"::{pointer}")
        self._form = str(self)

    def __getitem__(self, key: str | int) -> "Reference":
        if not (key >= 0 if type(key) is int else type(key) is str and key and not re.search(r"[>?]|@<", key)):
            raise ValueError(f"a reference cannot point to {key!r}; use an index from 0, or a key without '>' or '?'")
        step = str(key).replace("~", "~0").replace("/", "~1")
        return Reference(self._name, self._agenda, f"{self._pointer}/{step}", self._default)

    def or_else(self, text: str | None) -> "Reference":
        """What to use if nothing is there, or the operation was skipped."""
        if text is not None and (type(text) is not str or not text or ">" in text or "@<" in text):
            raise ValueError(f"a default is None, or text that is not empty and has no '>' or '@<'; not {text!r}")
        return Reference(self._name, self._agenda, self._pointer, text or "")

    def is_in(self, collection: Any) -> Condition:
        return Condition("in", [self, collection])

    def contains(self, member: Any) -> Condition:
        return Condition("in", [member, self])

    def __eq__(self, other: object) -> Condition:  # type: ignore[override]
        return Condition("eq", [self, other])

    def __ne__(self, other: object) -> Condition:  # type: ignore[override]
        return Condition("ne", [self, other])

    def __lt__(self, other: object) -> Condition:
        return Condition("lt", [self, other])

    def __le__(self, other: object) -> Condition:
        return Condition("le", [self, other])

    def __gt__(self, other: object) -> Condition:
        return Condition("gt", [self, other])

    def __ge__(self, other: object) -> Condition:
        return Condition("ge", [self, other])

    def __iter__(self) -> NoReturn:
        raise TypeError("this list is known only when the agenda runs; pass it as `for_each`")

    def __str__(self) -> str:
        return f"@{_NONCE}.{self._agenda}<{self._inside}>"

    def __repr__(self) -> str:
        return f"@<{self._inside}>"


item = Reference("item")
"""The current item, in an operation that has `for_each`."""
index = Reference("index")
"""Its place in the list, from 0."""
agenda_id = Reference("pop.agendaId")


def secret(name: str) -> Reference:
    """One of the customer's named secrets, which the runner fills in."""
    return Reference(f"secret.{name}")


def written(value: Any, agenda: int) -> Json:
    """The value in the agenda language. References that belong to an outer agenda are left for it to write."""
    if isinstance(value, Condition):
        return written(value._form, agenda)
    if isinstance(value, str):
        return _written_text(value, agenda)
    if isinstance(value, dict):
        if any(isinstance(key, str) and _MARK.search(key) for key in value):
            raise ValueError("a key cannot hold a reference")
        return {key: written(inner, agenda) for key, inner in value.items()}
    if isinstance(value, list | tuple | range):
        return [written(inner, agenda) for inner in value]
    if isinstance(value, Nested):
        return written(value.draft(), agenda)
    if value is None or isinstance(value, int | float):
        return value
    raise TypeError(f"{value!r} is not a JSON value or a reference")


class Nested:
    """An agenda, which can be part of another's payload."""

    def draft(self) -> dict[str, Json]:
        raise NotImplementedError


def unwritten(text: str) -> str | None:
    """The first reference that no agenda has written."""
    found = _MARK.search(text)
    return f"@<{found[2]}>" if found else None


def _written_text(text: str, agenda: int) -> str:
    pieces: list[str] = []
    position = 0
    for mark in _MARK.finditer(text):
        if int(mark[1]) in (agenda, _ANY_AGENDA):
            before = escape(text[position : mark.start()])
            bare = before.rstrip("@")
            pieces += bare, _AT_SIGN * (len(before) - len(bare)), f"@<{mark[2]}>"
            position = mark.end()
    return "".join(pieces) + escape(text[position:])
