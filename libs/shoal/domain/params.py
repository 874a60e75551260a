"""The params that Shoal reads. Any other belongs to the user, and passes through."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args
from urllib.parse import urlsplit

from msgspec import UNSET, Struct

from shoal.domain.conditions import as_flag, as_number
from shoal.domain.problems import child_path, near_miss
from shoal.domain.references import pointer_steps
from shoal.domain.values import Json, preview
from shoal.messages.base import Problem

RunOn = Literal["success", "failure", "always"]
LONGEST_SECONDS = 1_000_000_000
GENERATOR = "agenda.operation.generator"


class Generator(NamedTuple):
    """Where in an operation's output the operations and params that it adds are."""

    operations: tuple[str, ...]
    params: tuple[str, ...] | None = None


class OperationParams(Struct, frozen=True):
    depends_on: tuple[str, ...] = ()
    maximum_attempts: int | None = None
    retry_delay_seconds: float | None = None
    timeout_seconds: float | None = None
    queue_timeout_seconds: float | None = None
    when: Json = UNSET
    for_each: Json = None
    item_name: str = "item"
    maximum_failures: int = 0
    maximum_parallel: int | None = None
    run_on: RunOn = "success"
    profile: str = ""
    cache_seconds: float = 0
    generator: Generator | None = None


class AgendaParams(Struct, frozen=True):
    maximum_attempts: int = 3
    maximum_parallel: int | None = None
    timeout_seconds: float | None = None
    priority: int = 0
    callback_url: str = ""
    default_insight: str = ""
    do_not_run: bool = False


class Wanted(Exception):
    """Says what a value should have been."""


def whole_number(least: int) -> Callable[[Json], int]:
    def read(value: Json) -> int:
        number = as_number(value)
        if number is None or not least <= number <= 1_000_000_000 or number != int(number):
            raise Wanted(f"a whole number from {least} to 1000000000")
        return int(number)

    return read


def seconds(value: Json) -> float:
    number = as_number(value)
    if number is None or not 0 <= number <= LONGEST_SECONDS:
        raise Wanted(f"a number of seconds from 0 to {LONGEST_SECONDS}")
    return number


def _time_out(value: Json) -> float:
    if not as_number(value):
        raise Wanted("a number of seconds above 0")
    return seconds(value)


def _flag(value: Json) -> bool:
    flag = True if value == "" else as_flag(value)  # for POP, the key's presence is the flag
    if flag is None:
        raise Wanted("true or false")
    return flag


def _text(value: Json) -> str:
    if type(value) is not str:
        raise Wanted("a string")
    return value


def _names(value: Json) -> tuple[str, ...]:
    names = value.split(",") if type(value) is str else value
    if type(names) is not list or any(type(name) is not str for name in names):
        raise Wanted("a list of operation names, or names separated by commas")
    return tuple(name.strip() for name in names if name.strip())


def _run_on(value: Json) -> Json:
    if value not in get_args(RunOn):
        raise Wanted("'success', 'failure' or 'always'")
    return value


def _list_or_reference(value: Json) -> Json:
    if type(value) is not list and not (type(value) is str and re.fullmatch(r"@<[^>]*>", value)):
        raise Wanted("a list, or a reference to one")
    return value


def _item_name(value: Json) -> Json:
    if type(value) is not str or not re.fullmatch(r"[\w-]{1,100}", value) or value == "index":
        raise Wanted("a name of letters, digits, '_' and '-', other than 'index'")
    return value


def _generator(value: Json) -> Generator | None:
    match value:
        case {"logOnly": flag} if as_flag(flag):
            return None
        case {"operationsJsonPointer": str(operations), "paramsJsonPointer": str(params)}:
            return Generator(pointer_steps(operations), pointer_steps(params))
        case {"operationsJsonPointer": str(operations)}:
            return Generator(pointer_steps(operations))
    raise Wanted("an object with an operationsJsonPointer")


def _url(value: Json) -> str:
    try:
        parts = urlsplit(_text(value))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(value) <= 4096:
            return str(value)
    except ValueError:
        pass
    raise Wanted("an http or https URL of at most 4096 characters")


Readers = Mapping[str, tuple[str, Callable[[Json], Any]]]
"""For each param's key: the field that takes it, and what checks it."""

OPERATION_PARAMS: Readers = {
    "dependsOn": ("depends_on", _names),
    "maximumAttempts": ("maximum_attempts", whole_number(1)),
    "retryDelaySeconds": ("retry_delay_seconds", seconds),
    "timeoutSeconds": ("timeout_seconds", _time_out),
    "queueTimeoutSeconds": ("queue_timeout_seconds", _time_out),
    "when": ("when", lambda condition: condition),
    "forEach": ("for_each", _list_or_reference),
    "as": ("item_name", _item_name),
    "maximumFailures": ("maximum_failures", whole_number(0)),
    "maximumParallel": ("maximum_parallel", whole_number(1)),
    "runOn": ("run_on", _run_on),
    "profile": ("profile", _text),
    "cacheSeconds": ("cache_seconds", seconds),
    GENERATOR: ("generator", _generator),
}
AGENDA_PARAMS: Readers = {
    "maximumAttempts": ("maximum_attempts", whole_number(1)),
    "maximumParallel": ("maximum_parallel", whole_number(1)),
    "timeoutSeconds": ("timeout_seconds", _time_out),
    "priority": ("priority", whole_number(-1_000_000_000)),
    "callbackUrl": ("callback_url", _url),
    "defaultInsight": ("default_insight", _text),
    "doNotRun": ("do_not_run", _flag),
}
SCANNED_PARAMS = ("when", "forEach", "profile")
"""Those that may hold references."""


def read_params(
    params: Json, readers: Readers, path: str, problems: list[Problem], warnings: list[Problem]
) -> dict[str, Any]:
    """The fields that the params set. What is wrong, or looks misspelt, is added to the lists."""
    if params is not None and type(params) is not dict:
        problems.append(Problem(path, "must be an object"))
        return {}
    fields = {}
    for key, value in (params or {}).items():
        if key not in readers:
            if meant := probably_meant(key[:100], tuple(readers)):
                warnings.append(Problem(child_path(path, key), f"is passed through unread; did you mean {meant!r}?"))
        elif value is not None or key == "when":  # null is "not set", but for a condition it is an answer
            field, read = readers[key]
            try:
                fields[field] = read(value)
            except Wanted as wanted:
                met = f", not {preview(value, 60)}" if type(value) not in (dict, list) and key != "callbackUrl" else ""
                problems.append(Problem(child_path(path, key), f"must be {wanted}{met}"))
    return fields


@lru_cache(4096)
def probably_meant(key: str, known: tuple[str, ...]) -> str | None:
    aliases = {"timeout": "timeoutSeconds", "retries": "maximumAttempts", "if": "when", "needs": "dependsOn"}
    return aliases[key] if aliases.get(key) in known else near_miss(key, known, cutoff=0.8)
