"""`when`: checking a condition's form, and deciding it."""

import math
import operator
import re
from collections.abc import Callable, Iterator

from shoal.domain.problems import child_path
from shoal.domain.references import Unresolvable
from shoal.domain.values import Json
from shoal.messages.base import Problem

_ORDERINGS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_WHOLE = re.compile(r"-?[0-9]{1,300}")
OPERATORS = ("eq", "ne", *_ORDERINGS, "in", "not", "all", "any")


def condition_problems(condition: Json, path: str) -> Iterator[Problem]:
    if type(condition) is list or (type(condition) is dict and len(condition) != 1):
        yield Problem(path, f"a condition is a reference, a flag, or an object with one of: {', '.join(OPERATORS)}")
    elif type(condition) is dict:
        ((name, operands),) = condition.items()
        path = child_path(path, name)
        if name not in OPERATORS:
            # No near miss: 'gte' is nearest to 'gt', which means something else.
            yield Problem(path, f"{name[:100]!r} is not an operator; use one of: {', '.join(OPERATORS)}")
        elif name == "not":
            yield from condition_problems(_sole(operands), path)
        elif name in ("all", "any") and type(operands) is list:
            for index, inner in enumerate(operands):
                yield from condition_problems(inner, child_path(path, index))
        elif name in ("all", "any"):
            yield Problem(path, f"{name!r} takes a list of conditions")
        elif type(operands) is not list or len(operands) != 2:
            yield Problem(path, f"{name!r} takes a list of two values")


def holds(condition: Json, resolve: Callable[[Json], Json], show: Callable[[Json], str]) -> bool:
    """Operands are resolved only as needed, and what they resolve to is never read as a condition."""
    if type(condition) is not dict:
        value = resolve(condition)
        return value is not None and as_flag(value) is not False
    ((name, operands),) = condition.items()
    if name == "not":
        return not holds(_sole(operands), resolve, show)
    if name in ("all", "any"):
        return (all if name == "all" else any)(holds(inner, resolve, show) for inner in operands)
    left, right = map(resolve, operands)
    if name in ("eq", "ne"):
        return _equal(left, right) is (name == "eq")
    if name == "in" and type(right) is list:
        return any(_equal(left, member) for member in right)
    if name == "in" and type(left) is str and type(right) in (str, dict):
        return bool(left in right)
    if name != "in" and (first := as_number(left)) is not None and (second := as_number(right)) is not None:
        return bool(_ORDERINGS[name](first, second))
    if name != "in" and type(left) is type(right) is str:
        return bool(_ORDERINGS[name](left, right))
    raise Unresolvable(f"{name!r} cannot compare {show(left)} with {show(right)}")


def as_number(value: Json) -> float | None:
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    try:
        number = float(value) if type(value) is str else math.nan
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    return int(value) if abs(number) >= 2**53 and _WHOLE.fullmatch(value) else number  # a float would round a long id


def as_flag(value: Json) -> bool | None:
    if type(value) is str:
        return {"true": True, "false": False}.get(value.strip().lower())
    return value if type(value) is bool else None


def _equal(left: Json, right: Json) -> bool:
    if bool in (type(left), type(right)):
        return as_flag(left) is as_flag(right)
    if type(left) is not type(right) and as_number(left) is not None:
        return as_number(left) == as_number(right)
    return bool(left == right)


def _sole(operands: Json) -> Json:
    return operands[0] if type(operands) is list and len(operands) == 1 else operands
