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


def size_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def load_untrusted(text: str, limits: Limits, what: str) -> Json:
    """Parse text from outside. What passes is shallow enough for any recursive function."""
    try:
        value = load(text)
        if text.count("{") + text.count("[") <= limits.nesting or not nests_deeper(value, limits.nesting):
            return value
    except RecursionError:
        pass
    except msgspec.MsgspecError as error:
        raise Refusal.of(400, f"{what} is not JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
    raise Refusal.of(422, f"{what} nests more than {limits.nesting} deep (limits.nesting)")


def nests_deeper(value: Json, depth: int) -> bool:
    level = [value]
    for _ in range(depth + 1):
        containers = [each for each in level if type(each) in (dict, list)]
        if not containers:
            return False
        level = [inner for each in containers for inner in (each.values() if type(each) is dict else each)]
    return True


def preview(value: Json, length: int = 120) -> str:
    """A value, short enough for an error message."""
    text = dump(value)
    return text if len(text) <= length else text[:length] + "…"
