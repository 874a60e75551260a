"""Following an agenda to its end: drawn live on a terminal, and as a line for each change elsewhere."""

import math
import sys
import time
from collections.abc import Iterator
from itertools import islice

import typer
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from shoal.cli.output import STATE_COLOURS, note, plain, print_json, say
from shoal.cli.report import in_tree_order, summary, why
from shoal.cli.times import elapsed
from shoal.client import AgendaFailed, AgendaProgress, Client, OperationProgress

_MOST_FOLLOWED = 1000
"""In a larger agenda, only the top level is followed."""
_MOST_EXPLAINED = 5
_FRAME_SECONDS = 0.1
_REPEAT_SECONDS = 5
"""Between two lines about an operation whose state is the same."""


def follow(client: Client, id: str, as_json: bool) -> None:
    """Raises AgendaFailed unless it succeeds, or is only stored."""
    try:
        if as_json:
            print_json(progress := client.wait(id))
        else:
            progress = _draw(client, id) if sys.stdout.isatty() else _narrate(client, id)
    except KeyboardInterrupt:
        note(f"The agenda goes on. `shoal watch {id}` follows it, and `shoal cancel {id}` stops it.")
        raise typer.Exit(130) from None
    if progress.state == "stored":
        note(f"The agenda is stored. `shoal rerun {id}` starts it.")
    elif progress.state != "succeeded":
        _explain_failures(client, progress)
        raise AgendaFailed(progress)


def _changes(client: Client, id: str, top_level: bool = False) -> Iterator[AgendaProgress]:
    for progress in client.watch(id, top_level=top_level):
        yield progress
        size = max((max(each.number + 1, each.items or 0) for each in progress.operation_progress), default=0)
        if size >= _MOST_FOLLOWED and not top_level:
            yield from _changes(client, id, top_level=True)
            return
        if not progress.has_ended:
            time.sleep(_FRAME_SECONDS)


def _narrate(client: Client, id: str) -> AgendaProgress:
    told: dict[str, tuple[str, str, float]] = {}

    def tell(name: str, state: str, details: str) -> None:
        old_state, old_details, at = told.get(name, ("", "", 0))
        if state != old_state or (details != old_details and time.monotonic() > at + _REPEAT_SECONDS):
            told[name] = state, details, time.monotonic()
            say(f"{name}: {state}  {details}".rstrip())

    for progress in _changes(client, id):
        if why(progress) and not progress.has_ended:
            tell(f"agenda {progress.agenda_id}", progress.state, why(progress))
        for each in sorted(progress.operation_progress, key=_order_of_events):
            if each.state != "waiting" or why(each):
                tell(each.operation, each.state, summary(each))
        sys.stdout.flush()
    if progress.state == "succeeded":
        say(f"agenda {progress.agenda_id} succeeded in {elapsed(progress.added_time, progress.completed_time)}")
    return progress


def _order_of_events(operation: OperationProgress) -> tuple[float, int]:
    """A member ends before its group does, and starts after it."""
    if operation.completed_time:
        return operation.completed_time, -len(operation.operation) if operation.parent is not None else 0
    return math.inf, operation.number


def _draw(client: Client, id: str) -> AgendaProgress:
    console = Console()
    progress = client.progress(id, operations=False)
    known: dict[int, OperationProgress] = {}
    with Live(get_renderable=lambda: picture(progress, list(known.values()), console.height - 4), console=console):
        for change in _changes(client, id):
            kept = known if change.run == progress.run else {}
            progress, known = change, kept | {each.number: each for each in change.operation_progress}
    return progress


def picture(progress: AgendaProgress, operations: list[OperationProgress], most_rows: int) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    for _ in range(4):
        table.add_column(no_wrap=True, max_width=48)
    table.add_column(no_wrap=True, ratio=1)
    table.expand = True
    shown = sorted(operations, key=_interest)[: max(most_rows, 1)]
    for each in in_tree_order(shown):
        colour = STATE_COLOURS.get(each.state, "dim")
        percent = 100 * each.items_done / each.items if each.items else each.percent_complete
        table.add_row(
            Text(plain(each.operation)),
            Text(each.state, colour),
            ProgressBar(completed=percent, width=12, complete_style=colour, finished_style=colour),
            Text(elapsed(each.started_time, each.completed_time)),
            Text(plain(summary(each)), "red" if each.state == "failed" else "dim"),
        )
    heading = Text.assemble(
        (plain(progress.title or progress.agenda_id), "bold"),
        (f"  {progress.state}", STATE_COLOURS.get(progress.state, "")),
        f"  {progress.percent_complete:.0f}%  {elapsed(progress.added_time, progress.completed_time)}",
        (f"  {plain(why(progress))}", "dim"),
        no_wrap=True,
        overflow="ellipsis",
    )
    hidden = len(operations) - len(shown)
    return Group(heading, table, *([Text(f"and {hidden} more", "dim")] if hidden else []))


def _interest(operation: OperationProgress) -> tuple[bool, bool, int, int]:
    """What to keep when not all fits."""
    is_quiet = operation.state not in ("failed", "running")
    return is_quiet, operation.parent is not None, operation.operation.count("["), operation.number


def _explain_failures(client: Client, progress: AgendaProgress) -> None:
    failures = (each for each in client.operations(progress.id, states=["failed"], limit=100) if each.attempts)
    for failure in islice(failures, _MOST_EXPLAINED):
        note(f"{failure.operation} failed: {failure.reason}")
        for line in failure.attempts[-1].log_tail.splitlines():
            note(f"  | {line}")
