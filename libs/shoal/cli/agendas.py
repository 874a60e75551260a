"""Submitting, inspecting and steering agendas."""

import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from shoal.cli.arguments import Customer, File, Most, read_agenda_file, read_value
from shoal.cli.output import JsonFlag, note, print_json, print_list, print_result, say
from shoal.cli.report import print_agenda, print_operation
from shoal.cli.times import TIME_HELP, elapsed, moment, optional_time_ms
from shoal.client import AgendaFailed, ApiError, Client, Submitted
from shoal.connection import ShoalError

app = typer.Typer()

LATEST = "@latest"
_MOST_SHOWN = 200

Id = Annotated[str, typer.Argument(help=f"An agenda's id or progress id, or {LATEST}.", metavar="ID")]
Ids = Annotated[list[str], typer.Argument(help=f"Agenda ids or progress ids, or {LATEST}.", metavar="ID...")]
Name = Annotated[str | None, typer.Argument(help="An operation's full name.", metavar="[OPERATION]")]
Watch = Annotated[bool, typer.Option("--watch", "-w", help="Follow it to its end, and exit 1 unless it succeeds.")]
NewId = Annotated[str | None, typer.Option("--id", help="The agenda's id, which makes this safe to repeat.")]
Output = Annotated[str | None, typer.Option(help="The operation's output: JSON, YAML or @FILE.", metavar="VALUE")]


@app.command()
def submit(
    file: File,
    watch: Watch = False,
    id: NewId = None,
    customer: Annotated[str | None, typer.Option("--customer", "-c", help="In place of its customerId.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run an agenda, and print its id."""
    client, given = Client(), {key: value for key, value in (("id", id), ("customerId", customer)) if value}
    _announce(client, client.submit(read_agenda_file(file) | given), watch, as_json)


@app.command()
def run(
    template: Annotated[str, typer.Argument(help="A template's id.", metavar="TEMPLATE")],
    payload: Annotated[
        str | None, typer.Option("--payload", "-p", help="Its input: JSON, YAML or @FILE.", metavar="VALUE")
    ] = None,
    watch: Watch = False,
    id: NewId = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a template, and print the agenda's id."""
    client = Client()
    _announce(client, client.run_template(template, read_value(payload, "--payload"), id=id), watch, as_json)


@app.command("list")
def list_agendas(
    state: Annotated[list[str] | None, typer.Option("--state", "-s", help="Only those in this state.")] = None,
    customer: Customer = None,
    link: Annotated[str | None, typer.Option(help="Only those with this linkId.", metavar="ID")] = None,
    search: Annotated[
        str | None, typer.Option(help="Only those with this in their id, title, link or customer.")
    ] = None,
    since: Annotated[str | None, typer.Option(help=f"Only those added since a time, {TIME_HELP}.")] = None,
    limit: Most = 20,
    as_json: JsonFlag = False,
) -> None:
    """List agendas, newest first."""
    states: Any = state or ()  # the server names those that it does not know
    after_ms = optional_time_ms(since)
    print_list(
        Client().agendas(
            states=states, customer_id=customer, link_id=link, search=search, after_ms=after_ms, limit=limit or None
        ),
        as_json,
        "No agendas.",
        id=lambda each: each.agenda_id,
        customer=lambda each: each.customer_id,
        state=lambda each: each.state,
        done=lambda each: f"{each.percent_complete:.0f}%",
        added=lambda each: moment(each.added_time),
        time=lambda each: elapsed(each.started_time, each.completed_time),
        title=lambda each: each.title,
    )


@app.command()
def show(
    id: Id,
    operation: Name = None,
    everything: Annotated[bool, typer.Option("--all", help=f"List more than {_MOST_SHOWN} operations.")] = False,
    source: Annotated[bool, typer.Option("--source", help="Print the agenda as submitted, without secrets.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show an agenda's progress, or one operation's input, output and attempts."""
    client, id = _connect(id)
    if source:
        print_json(client.agenda(id))
    elif operation:
        (print_json if as_json else print_operation)(client.operation(id, operation))
    elif as_json or everything:
        (print_json if as_json else print_agenda)(client.progress(id))
    else:
        progress = client.progress(id, operations=False)
        first = list(client.operations(progress.id, limit=_MOST_SHOWN + 1))
        is_cut = len(first) > _MOST_SHOWN
        troubled = client.operations(progress.id, states=["failed", "running"], limit=_MOST_SHOWN) if is_cut else ()
        progress.operation_progress = [*first[:_MOST_SHOWN], *troubled]
        print_agenda(progress)
        if is_cut:
            note("There are more operations; --all lists them.")


@app.command()
def output(id: Id, operation: Name = None) -> None:
    """Print an operation's output as JSON, or all of an agenda's by name."""
    client, id = _connect(id)
    if operation is None:
        progress = client.progress(id, operations=False)
        if progress.state != "succeeded":
            raise AgendaFailed(progress)
        progress.operation_progress = list(client.operations(progress.id, top_level=True))
        print_json(progress.outputs)
    elif (found := client.operation(id, operation)).state == "succeeded":
        print_json(found.output)
    else:
        raise ShoalError(f"{operation} has no output; its state is {found.state}")


@app.command("watch")
def watch_agenda(id: Id, as_json: JsonFlag = False) -> None:
    """Follow an agenda to its end, and exit 1 unless it succeeds."""
    _follow(*_connect(id), as_json)


@app.command()
def logs(
    id: Id,
    operation: Name = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the agenda ends.")] = False,
    attempt: Annotated[int | None, typer.Option(min=1, help="Only this attempt's.", metavar="N")] = None,
    timestamps: Annotated[bool, typer.Option("--timestamps", "-t", help="Start each line with its time.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print what an agenda's operations logged."""
    client, id = _connect(id)
    line = None
    for line in client.logs(id, operation=operation, attempt=attempt, follow=follow):
        if as_json:
            print_json(line, one_line=True)
        else:
            retry = f" #{line.attempt}" if line.attempt > 1 else ""
            say(f"{moment(line.time) + ' ' if timestamps else ''}{line.operation}{retry} | {line.text}")
        if follow:
            sys.stdout.flush()
    if line is None:
        note("No log lines.")


@app.command()
def cancel(ids: Ids, as_json: JsonFlag = False) -> None:
    """Stop agendas. Their `always` operations still run."""
    _for_each(ids, as_json, "Cancelled", Client.cancel)


@app.command()
def pause(ids: Ids, as_json: JsonFlag = False) -> None:
    """Start nothing more in agendas. What is running finishes."""
    _for_each(ids, as_json, "Paused", Client.pause)


@app.command()
def resume(ids: Ids, as_json: JsonFlag = False) -> None:
    """Undo a pause."""
    _for_each(ids, as_json, "Resumed", Client.resume)


@app.command()
def delete(ids: Ids, as_json: JsonFlag = False) -> None:
    """Stop agendas, and remove them with their logs and files."""
    _for_each(ids, as_json, "Deleted", Client.delete)


@app.command()
def rerun(
    id: Id,
    reset: Annotated[
        list[str] | None, typer.Option(help="Also repeat this operation, and all downstream.", metavar="OPERATION")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Repeat every operation.")] = False,
    skip_execution: Annotated[bool, typer.Option("--skip-execution", help="Reset, but do not run.")] = False,
    watch: Watch = False,
    as_json: JsonFlag = False,
) -> None:
    """Run an agenda again, reusing what succeeded."""
    client, id = _connect(id)
    progress = client.rerun(id, reset=reset or (), reset_all=everything, run=not skip_execution)
    if watch:
        _follow(client, progress.id, as_json)
    else:
        print_result(progress, as_json, f"{'Reset' if skip_execution else 'Rerunning'} {id}")


@app.command()
def approve(id: Id, operation: Name = None, output: Output = None, as_json: JsonFlag = False) -> None:
    """Let a waiting `approval` operation succeed."""
    client, id = _connect(id)
    print_result(client.approve(id, read_value(output, "--output"), operation=operation), as_json, f"Approved {id}")


@app.command()
def reject(id: Id, operation: Name = None, output: Output = None, as_json: JsonFlag = False) -> None:
    """Fail a waiting `approval` operation."""
    client, id = _connect(id)
    print_result(client.reject(id, read_value(output, "--output"), operation=operation), as_json, f"Rejected {id}")


@app.command()
def approvals(as_json: JsonFlag = False) -> None:
    """List the `approval` operations that wait for a decision."""
    print_list(
        Client().approvals(),
        as_json,
        "Nothing waits for approval.",
        id=lambda each: each.agenda_progress_id,
        operation=lambda each: each.operation,
        customer=lambda each: each.customer_id,
        waiting=lambda each: elapsed(each.ready_time, None),
        payload=lambda each: each.input_payload,
    )


def _connect(id: str) -> tuple[Client, str]:
    client = Client()
    return client, _resolve(client, id)


def _resolve(client: Client, id: str) -> str:
    if id != LATEST:
        return id
    for newest in client.agendas(limit=1):
        return newest.id
    raise ShoalError(f"there is no agenda yet, so none is {LATEST}")


def _announce(client: Client, submitted: Submitted, watch: bool, as_json: bool) -> None:
    for warning in submitted.warnings:
        note(f"warning: {warning}")
    if watch:
        note(f"Submitted {submitted.id}")
        _follow(client, submitted.progress_id, as_json)
    else:
        print_result(submitted, as_json, submitted.id)


def _follow(client: Client, id: str, as_json: bool) -> None:
    from shoal.cli.live import follow

    follow(client, id, as_json)


def _for_each(ids: list[str], as_json: bool, done: str, act: Callable[[Client, str], object]) -> None:
    """One that is refused does not stop the rest."""
    client, results, refusals = Client(), [], []
    for id in ids:
        try:
            results.append(act(client, _resolve(client, id)))
            if not as_json:
                say(f"{done} {id}")
        except ApiError as error:
            refusals.append(f"{id}: {error}")
    if as_json:
        print_json(results)
    if refusals:
        raise ShoalError("\n".join(refusals))
