"""Lists, newest first, at a cost that does not depend on how much is stored."""

import math
from collections.abc import Collection, Sequence
from itertools import product
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, or_

MOST_SCANS = 64

Query = Select[*tuple[Any, ...]]
Place = tuple[int, str]
"""A row's time and id."""
Choices = Sequence[tuple[ColumnElement[Any], Collection[str]]]
"""Columns, and the values that each may have."""


class Window(NamedTuple):
    limit: int
    below: Place | None = None
    after_ms: int | None = None
    before_ms: int | None = None


def newest(connection: Connection, query: Query, choices: Choices, window: Window) -> list[Any]:
    """The query's first two columns are the time and the id. Gives one row too many if there are more.

    An index is in time order only for single values of its leading columns, so each combination is scanned alone.
    """
    time, identity = query.selected_columns[0], query.selected_columns[1]
    query = within(query, time, window).order_by(time.desc(), identity.desc()).limit(window.limit + 1)
    if window.below:
        query = query.where(time <= window.below[0], or_(time < window.below[0], identity < window.below[1]))
    if math.prod(len(values) for _, values in choices) > MOST_SCANS:
        return list(connection.execute(query.where(*(column.in_(values) for column, values in choices))))
    scans = product(*([column == value for value in values] for column, values in choices))
    rows = [row for conditions in scans for row in connection.execute(query.where(*conditions)).all()]
    return sorted(rows, key=lambda row: row[:2], reverse=True)[: window.limit + 1]


def within(query: Query, time: ColumnElement[Any], window: Window) -> Query:
    if window.after_ms is not None:
        query = query.where(time >= window.after_ms)
    return query if window.before_ms is None else query.where(time < window.before_ms)


def unindexed(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """The same value, but the planner cannot prefer its index to a more selective one."""
    return column.concat("")
