"""Describing an agenda and its operations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from shoal.cli.output import print_fields, print_table, say
from shoal.cli.times import elapsed, moment
from shoal.client import AgendaProgress, OperationProgress

_LONGEST_SUMMARY = 100


def in_tree_order(operations: Iterable[OperationProgress]) -> Iterator[OperationProgress]:
    """Each forEach or group is followed by what is in it."""
    by_number = {each.number: each for each in operations}
    members = defaultdict(list)
    for number in sorted(by_number, reverse=True):
        parent = by_number[number].parent
        members[parent if parent in by_number else None].append(by_number[number])
    pending = members[None]
    while pending:
        yield (operation := pending.pop())
        pending += members[operation.number]


def why(progress: AgendaProgress | OperationProgress) -> str:
    place = progress.queue and progress.queue.place
    return progress.reason + (f" (place {place} in the queue)" if place else "")


def summary(operation: OperationProgress) -> str:
    """The one thing most worth knowing beside its state."""
    if operation.state == "succeeded":
        output = operation.result_payload or ""
        output = output if len(output) <= _LONGEST_SUMMARY else output[:_LONGEST_SUMMARY] + "…"
        return f"(cached) {output}" if operation.cached else output
    items = "" if operation.items is None else f"{operation.items_done}/{operation.items}"
    attempt = f"attempt {operation.attempt_count}:" if operation.attempt_count > 1 else ""
    return " ".join(filter(None, (items, attempt, why(operation))))


def print_agenda(progress: AgendaProgress) -> None:
    print_fields(
        id=progress.agenda_id,
        title=progress.title,
        customer=progress.customer_id,
        link=progress.link_id,
        state=progress.state + ("" if progress.has_ended else f", {progress.percent_complete:.0f}% done"),
        why=why(progress),
        run=progress.run if progress.run > 1 else None,
        added=moment(progress.added_time),
        time=elapsed(progress.started_time, progress.completed_time),
    )
    print()
    print_table(
        ["operation", "type", "state", "time", "details"],
        (
            [each.operation, each.type, each.state, elapsed(each.started_time, each.completed_time), summary(each)]
            for each in in_tree_order(progress.operation_progress)
        ),
    )


def print_operation(operation: OperationProgress) -> None:
    print_fields(
        operation=operation.operation,
        type=operation.type,
        state=operation.state + (" (cached)" if operation.cached else ""),
        why=why(operation),
        items=None if operation.items is None else f"{operation.items_done} of {operation.items} done",
        runner=operation.runner,
        waited=elapsed(operation.ready_time, operation.started_time or operation.completed_time),
        time=elapsed(operation.started_time, operation.completed_time),
        input=operation.input_payload,
        output=operation.result_payload,
    )
    for attempt in operation.attempts:
        took = elapsed(attempt.started_time, attempt.ended_time)
        print()
        say(f"Run {attempt.run}, attempt {attempt.attempt} {attempt.end}{took and ' after '}{took}. {attempt.error}")
        for line in attempt.log_tail.splitlines():
            say(f"  | {line}")
