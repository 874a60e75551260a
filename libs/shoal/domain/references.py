"""`@<name::pointer?default>`: finding references in values, and replacing them in one pass."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from shoal.domain.values import Json, plain_text

_TOKEN = re.compile(r"@@<|@<((?:(?!@<)[^>])*+)>")
_INDEXED = re.compile(r"([^\[]*)((?:\[[0-9]{1,18}\])+)")

Path = tuple[str | int, ...]


class Reference(NamedTuple):
    text: str
    """As it was written."""
    name: str
    pointer: tuple[str, ...] = ()
    has_default: bool = False
    default: str | None = None


Part = str | Reference


class Unresolvable(Exception):
    """A value cannot be built from what the references hold. The text shows no secret."""


class NothingThere(Exception):
    """A pointer leaves its value after this many steps."""

    def __init__(self, steps: int) -> None:
        self.steps = steps


def parts_of(text: str) -> tuple[Part, ...]:
    """Plain text and references, in order."""
    return _short_parts(text) if len(text) < 200 else _parts(text)


def _parts(text: str) -> tuple[Part, ...]:
    parts: list[Part] = []
    plain, position = [], 0
    for token in _TOKEN.finditer(text):
        plain.append(text[position : token.start()])
        position = token.end()
        if token[1] is None:
            plain.append("@<")
        else:
            parts += "".join(plain), _reference(token[0], token[1])
            plain = []
    parts.append("".join(plain) + text[position:])
    return tuple(part for part in parts if part)


_short_parts = lru_cache(8192)(_parts)


def _reference(text: str, inside: str) -> Reference:
    name, _, rest = inside.partition("::")
    if not rest:
        return Reference(text, inside)
    pointer, question_mark, default = rest.partition("?")
    return Reference(text, name, pointer_steps(pointer), bool(question_mark), default or None)


def pointer_steps(pointer: str) -> tuple[str, ...]:
    """RFC 6901, except that the leading slash is optional and a lone one is the whole value."""
    pointer = pointer.removeprefix("/")
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")) if pointer else ()


def follow(value: Json, pointer: tuple[str, ...]) -> Json:
    for taken, step in enumerate(pointer):
        if type(value) is dict and step in value:
            value = value[step]
        elif type(value) is list and step.isascii() and step.isdigit() and len(step) < 19 and int(step) < len(value):
            value = value[int(step)]
        elif indexed := _INDEXED.fullmatch(step):  # POP's wiki writes l[0] for l/0
            try:
                value = follow(value, (*filter(None, [indexed[1]]), *indexed[2][1:-1].split("][")))
            except NothingThere:
                raise NothingThere(taken) from None
        else:
            raise NothingThere(taken)
    return value


def references_in(value: Json, path: Path = ()) -> Iterator[tuple[Path, Reference]]:
    for inner_path, text in marked_strings(value, path):
        for part in parts_of(text):
            if type(part) is Reference:
                yield inner_path, part


def marked_strings(value: Json, path: Path = ()) -> list[tuple[Path, str]]:
    """The strings that hold a reference or an escape. Keys are never scanned."""
    if type(value) is str:
        return [(path, value)] if "@<" in value else []
    found = []
    if type(value) in (dict, list):
        for step, inner in value.items() if type(value) is dict else enumerate(value):
            if type(inner) is str:
                if "@<" in inner:
                    found.append(((*path, step), inner))
            elif type(inner) in (dict, list):
                found += marked_strings(inner, (*path, step))
    return found


def rewrite(value: Json, replace: Callable[[tuple[Part, ...], Path], Json], path: Path = ()) -> Json:
    """A copy with each marked string replaced. What is put in is not scanned again."""
    if type(value) is str:
        return replace(parts_of(value), path) if "@<" in value else value
    if type(value) is dict:
        return {key: rewrite(inner, replace, (*path, key)) for key, inner in value.items()}
    if type(value) is list:
        return [rewrite(inner, replace, (*path, index)) for index, inner in enumerate(value)]
    return value


def join(parts: tuple[Part, ...], look_up: Callable[[Reference], Json]) -> Json:
    """A reference that stands alone keeps its value's type. Among other text, it becomes text."""
    if len(parts) == 1 and isinstance(parts[0], Reference):
        return look_up(parts[0])
    return "".join(part if isinstance(part, str) else as_text(look_up(part), part) for part in parts)


def as_text(value: Json, reference: Reference) -> str:
    if type(value) in (dict, list):
        kind = "an object" if type(value) is dict else "a list"
        raise Unresolvable(
            f"{reference.text[:300]} is {kind}, which cannot be part of a string; point to a value inside it"
        )
    return plain_text(value)


def escape(text: str) -> str:
    return text.replace("@<", "@@<")
