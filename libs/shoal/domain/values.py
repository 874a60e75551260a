"""JSON values, and their text."""

from typing import Any

import msgspec

from shoal.domain.problems import Refusal
from shoal.domain.settings import Limits

Json = Any

_encode = msgspec.json.Encoder().encode
load = msgspec.json.Decoder().decode


def dump(value: Json) -> str:
    return _encode(value).decode()


def plain_text(value: Json) -> str:
    """A string as it is, and anything else as JSON."""
    return value if type(value) is str else dump(value)


def size_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def load_untrusted(text: str, limits: Limits, what: str) -> Json:
    """Parse text from outside. What passes is shallow enough for any recursive function."""
    try:
        value = load(text)
        if not nests_deeper(value, text, limits.nesting):
            return value
    except RecursionError:
        pass
    except msgspec.MsgspecError as error:
        if not text.strip():
            raise Refusal.of(400, f"{what} is not JSON: it is empty") from None
        raise Refusal.of(400, f"{what} is not JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
    raise Refusal.of(422, f"{what} nests more than {limits.nesting} deep (limits.nesting)")


def nests_deeper(value: Json, text: str, depth: int) -> bool:
    """The value's text spares most of them the walk."""
    if text.count("{") + text.count("[") <= depth:
        return False
    level = [value]
    for _ in range(depth + 1):
        containers = [each for each in level if type(each) in (dict, list)]
        if not containers:
            return False
        level = [inner for each in containers for inner in (each.values() if type(each) is dict else each)]
    return True


def opening(value: Json, length: int = 120) -> Json:
    """As much of a value as a `preview` of that length can show. Strings stay whole, so secrets can still be found."""
    room = iter(range(length))

    def keep(value: Json) -> Json:
        if type(value) is dict:
            return {key: keep(inner) for (key, inner), _ in zip(value.items(), room, strict=False)}
        return [keep(inner) for inner, _ in zip(value, room, strict=False)] if type(value) is list else value

    return keep(value)


def preview(value: Json, length: int = 120) -> str:
    """A value, short enough for an error message."""
    text = dump(value)
    return text if len(text) <= length else text[:length] + "…"
