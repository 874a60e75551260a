"""Printing. Users' text stays text: nothing in a name or a log line reaches the terminal as a command."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
import typer

T = TypeVar("T")
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

STATE_COLOURS = {
    **dict.fromkeys(("succeeded", "delivered", "ready"), "green"),
    **dict.fromkeys(("failed", "lost", "timed out", "silent"), "red"),
    **dict.fromkeys(("paused", "cancelled", "pending", "starting"), "yellow"),
    "running": "cyan",
}
# Control characters, and those that reverse the order in which a line is shown.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDEST_PADDING = 60


def plain(text: str) -> str:
    """One line, with each unsafe character spelled out."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(text: str) -> None:
    print(plain(text))


def note(text: str) -> None:
    """For a person, so not where a script reads."""
    print(plain(text), file=sys.stderr)


def print_json(value: Any, one_line: bool = False) -> None:
    text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, indent=None if one_line else 2)
    print(_UNSAFE.sub(lambda found: found[0] if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text))


def print_result(value: Any, as_json: bool, sentence: str) -> None:
    if as_json:
        print_json(value)
    else:
        say(sentence)


def print_list(found: Iterable[T], as_json: bool, if_none: str, **columns: Callable[[T], object]) -> None:
    """As JSON, or as a table with a column for each keyword."""
    members = list(found)
    if as_json:
        print_json(members)
    elif members:
        headers = [name.replace("_", " ") for name in columns]
        print_table(headers, ([cell(member) for cell in columns.values()] for member in members))
    else:
        note(if_none)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is cut short, so that ids can be copied and lines can be searched."""
    lines = [[header.upper() for header in headers], *([_cell(value) for value in row] for row in rows)]
    widths = [min(max(map(_width, column)), _WIDEST_PADDING) for column in zip(*lines, strict=True)]
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for line in lines:
        cells = []
        for header, text, width in zip(lines[0], line, widths, strict=True):
            colour = STATE_COLOURS.get(text) if coloured and header == "STATE" else None
            cells.append((typer.style(text, fg=colour) if colour else text) + " " * (width - _width(text)))
        print("  ".join(cells).rstrip())


def print_fields(**fields: object) -> None:
    """Those that are empty are left out."""
    width = max(map(len, fields))
    for name, value in fields.items():
        if value not in (None, "", []):
            print(f"{name.replace('_', ' ').capitalize():{width}}  {_cell(value)}")


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else plain(str(value)).expandtabs(4)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
