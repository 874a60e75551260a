"""The catalog: customers, pools, insights, limits, templates and schedules."""

from collections.abc import Callable
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from shoal.authoring.catalogs import read_catalog
from shoal.cli.arguments import File, Id, ListsByDefault, read_object
from shoal.cli.output import JsonFlag, note, print_json, print_list, print_result, say
from shoal.cli.times import parse_time_ms
from shoal.client import ApiError, Client
from shoal.client.administration import Entry, Kind
from shoal.connection import ShoalError

app = typer.Typer()


@app.command()
def apply(
    file: File,
    check: Annotated[bool, typer.Option("--check", help="Only check the file's form, without a server.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Create or replace each entry of a catalog file. Safe to repeat."""
    changes = read_catalog(read_object(file, "an object with lists of customers, limits, templates and so on"))
    if check:
        print_result([change.entry["id"] for change in changes], as_json, f"{file} has {len(changes)} entries")
        return
    client, applied = Client(), []
    for path, kind, entry in changes:
        try:
            applied.append(client.catalog.put(kind, entry))
        except ApiError as error:
            note(f"Stopped after {len(applied)} of {len(changes)} entries.")
            raise ShoalError("\n".join(f"{path}{each.path[1:]}: {each.text}" for each in error.problems)) from None
        if not as_json:
            say(f"Applied {kind} {entry['id']}")
    if as_json:
        print_json(applied)


def _commands(name: str, kind: Kind, about: str, **columns: Callable[[Entry], object]) -> typer.Typer:
    """`shoal NAME` lists the entries, and has `show` and `delete`."""
    commands = typer.Typer(cls=ListsByDefault)
    app.add_typer(commands, name=name, help=about)

    @commands.command("list")
    def list_entries(as_json: JsonFlag = False) -> None:
        """List them. This is the default."""
        entries = Client().catalog.entries(kind)
        print_list(entries, as_json, f"No {name}; `shoal apply` adds them.", id=_field("id"), **columns)

    @commands.command()
    def show(id: Id) -> None:
        """Print one as JSON, without its secrets."""
        print_json(Client().catalog.get(kind, id))

    @commands.command()
    def delete(id: Id, as_json: JsonFlag = False) -> None:
        """Remove one that nothing uses."""
        print_result(Client().catalog.delete(kind, id), as_json, f"Deleted {id}")

    return commands


def _field(name: str, default: object = None) -> Callable[[Entry], object]:
    return lambda entry: entry.get(name, default)


_commands(
    "customers",
    "customer",
    "List or remove customers.",
    pool=_field("resourcePoolId"),
    weight=_field("weight", 1.0),
    billing_code=_field("billingCode"),
    title=_field("title"),
)
_commands(
    "pools", "resourcepool", "List or remove resource pools.", insights=_field("insightIds"), title=_field("title")
)
_commands(
    "insights",
    "insight",
    "List or remove insights.",
    pool=_field("resourcePoolId"),
    maximum=_field("maximumRunning"),
    order=_field("schedulingAlgorithm", "FairShare"),
    title=_field("title"),
)
_commands(
    "templates",
    "agendatemplate",
    "List or remove templates. `shoal run` runs one.",
    customer=_field("customerId"),
    title=_field("title"),
)
limits = _commands(
    "limits",
    "limit",
    "List, set or remove limits on operation types.",
    maximum=_field("maximumRunning"),
    order=_field("schedulingAlgorithm", "FairShare"),
)
schedules = _commands(
    "schedules",
    "schedule",
    "List, pause, backfill or remove schedules.",
    customer=_field("customerId"),
    template=_field("agendaTemplateId"),
    fires=lambda entry: f"{entry['cron']} {entry.get('timeZone', 'UTC')}" if entry.get("cron") else entry.get("stream"),
    paused=_field("paused", False),
)


@limits.command("set")
def set_limit(
    operation_type: Annotated[str, typer.Argument(metavar="TYPE")],
    maximum: Annotated[int, typer.Argument(min=0, metavar="MAXIMUM")],
    as_json: JsonFlag = False,
) -> None:
    """Let at most this many operations of a type run at once, over all agendas."""
    entry = Client().catalog.set_limit(operation_type, maximum)
    print_result(entry, as_json, f"At most {maximum} of {operation_type} now run at once")


@schedules.command()
def pause(id: Id, as_json: JsonFlag = False) -> None:
    """Drop its firings until it is resumed."""
    print_result(Client().catalog.update("schedule", id, {"paused": True}), as_json, f"Paused {id}")


@schedules.command()
def resume(id: Id, as_json: JsonFlag = False) -> None:
    """Undo a pause."""
    print_result(Client().catalog.update("schedule", id, {"paused": False}), as_json, f"Resumed {id}")


@schedules.command()
def backfill(
    id: Id,
    first: Annotated[str, typer.Argument(help="A date or a time, in the schedule's time zone.", metavar="FROM")],
    last: Annotated[str, typer.Argument(help="A date, which is included, or a time, which is not.", metavar="TO")],
    as_json: JsonFlag = False,
) -> None:
    """Run the firings of a range of time, and list their agendas. None is run twice."""
    catalog = Client().catalog
    zone = ZoneInfo(catalog.get("schedule", id).get("timeZone", "UTC"))
    ids = catalog.backfill(id, parse_time_ms(first, zone=zone), parse_time_ms(last, zone=zone, end_of_day=True))
    print_list(ids, as_json, "The schedule does not fire in that range.", agenda=str)
