"""Saying what is wrong with a user's input."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from functools import reduce
from itertools import islice
from typing import Literal, get_args, get_origin

from msgspec import Struct
from msgspec.structs import fields

from shoal.messages.base import Problem

MOST_PROBLEMS = 100
_MOST_CANDIDATES = 2000


class Refusal(Exception):
    """A request cannot be met, and nothing has changed."""

    def __init__(self, status: int, problems: Iterable[Problem]) -> None:
        self.status, self.problems = status, tuple(islice(problems, MOST_PROBLEMS))
        super().__init__("; ".join(f"{problem.path}: {problem.text}" for problem in self.problems))

    @classmethod
    def of(cls, status: int, text: str, path: str = "$") -> "Refusal":
        return cls(status, [Problem(path, text)])


def near_miss(word: str, known: Collection[str], cutoff: float = 0.7) -> str | None:
    by_lower_case = {name[:100].lower(): name for name in islice(known, _MOST_CANDIDATES)}
    matches = get_close_matches(word[:100].lower(), by_lower_case, 1, cutoff)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(word: str, known: Collection[str]) -> str:
    """A clause to end a sentence with, or nothing."""
    meant = near_miss(word, known)
    return "" if meant is None else f"; did you mean {meant!r}?"


def which_of(word: str, known: Collection[str]) -> str:
    """As `did_you_mean`, but lists the few choices when none is near."""
    return did_you_mean(word, known) or f"; use one of: {', '.join(known)}"


def child_path(path: str, step: str | int) -> str:
    if isinstance(step, str) and re.fullmatch(r"[A-Za-z_]\w{0,99}", step):
        return f"{path}.{step}"
    return f"{path}[{step if isinstance(step, int) else repr(step[:100])}]"


def json_path(root: str, steps: Iterable[str | int]) -> str:
    return reduce(child_path, steps, root)


def from_validation(error: Exception, root: str = "$", shape: type[Struct] | None = None) -> Problem:
    """One of msgspec's errors. Those list no choices, so they are taken from the `shape` that was being read."""
    text, _, where = str(error).partition(" - at `$")
    for field in fields(shape) if shape else ():
        if where == f".{field.encode_name}`" and get_origin(field.type) is Literal:
            text += f"; use one of: {', '.join(filter(None, get_args(field.type)))}"
    return Problem(root + where.removesuffix("`"), text[:1].lower() + text[1:])
