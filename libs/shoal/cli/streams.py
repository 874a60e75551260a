"""Agents, components, streams and subscriptions."""

import asyncio
import os
import sys
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from shoal.cli.arguments import Customer, Id, ListsByDefault, Most
from shoal.cli.output import JsonFlag, print_json, print_list, say
from shoal.cli.times import moment
from shoal.client.transport import Transport
from shoal.connection import ShoalError, find

if TYPE_CHECKING:
    from shoal.streams.client import Hatchery

app = typer.Typer()
agents, streams = typer.Typer(cls=ListsByDefault), typer.Typer(cls=ListsByDefault)
app.add_typer(agents, name="agents", help="List, start or delete agents, and list components.")
app.add_typer(streams, name="streams", help="List, follow, publish to or delete streams, and show lag.")

T = TypeVar("T")
Owner = Annotated[str, typer.Option("--customer", "-c", help="Act for this customer.", metavar="ID")]
PATIENCE_SECONDS = 10


@agents.command("list")
def list_agents(customer: Customer = None, as_json: JsonFlag = False) -> None:
    """List them, and say why any is not running. This is the default."""
    print_list(
        _listed("agents", customer),
        as_json,
        "No agents; `shoal agents start` hatches one.",
        id=lambda each: each["id"],
        customer=lambda each: each["customerId"],
        type=lambda each: each["componentType"],
        state=lambda each: each["state"],
        since=lambda each: moment(each["sinceMs"]),
        component=lambda each: each["componentId"],
        restarts=lambda each: each["restarts"],
        reason=lambda each: each["reason"],
    )


@agents.command()
def components(customer: Customer = None, as_json: JsonFlag = False) -> None:
    """List the components that run agents."""
    print_list(
        _listed("components", customer),
        as_json,
        "No component has registered.",
        id=lambda each: each["id"],
        serves=lambda each: each["serves"],
        state=lambda each: "ready" if each["alive"] else "silent",
        agents=lambda each: each["agents"],
        types=lambda each: each["runnerTypes"],
        address=lambda each: each["address"],
        reason=lambda each: each["reason"],
    )


@agents.command()
def start(
    id: Id,
    type: Annotated[str, typer.Argument(metavar="TYPE", help="The components that can run it list this type.")],
    egg: Annotated[str, typer.Option(help="Text for the agent, such as its settings in JSON.")] = "",
    inputs: Annotated[list[str] | None, typer.Option("--input", help="It reads this agent's stream.")] = None,
    customer: Owner = "",
) -> None:
    """Register an egg, to run as soon as a component fits."""
    _with_hatchery(customer, lambda hatchery: hatchery.hatch(id, type, os.fsencode(egg), inputs or ()))
    say(f"Registered {id}")


@agents.command("delete")
def delete_agent(id: Id, customer: Owner = "") -> None:
    """Stop an agent and forget it. Its stream stays."""
    _with_hatchery(customer, lambda hatchery: hatchery.delete_agent(id))
    say(f"Deleted {id}")


@streams.command("list")
def list_streams(customer: Customer = None, as_json: JsonFlag = False) -> None:
    """List them. This is the default."""
    print_list(
        _listed("streams", customer),
        as_json,
        "No streams.",
        id=lambda each: each["id"],
        customer=lambda each: each["customerId"],
        published=lambda each: each["published"],
        peer=lambda each: each["peer"],
        topic=lambda each: each["topic"],
    )


@streams.command()
def lag(
    stream: Annotated[str | None, typer.Argument(metavar="[STREAM]")] = None,
    customer: Customer = None,
    as_json: JsonFlag = False,
) -> None:
    """Show how many messages each subscription has yet to acknowledge."""
    print_list(
        (each for each in _listed("subscriptions", customer) if stream in (None, each["stream"])),
        as_json,
        "No subscriptions.",
        subscription=lambda each: each["id"],
        customer=lambda each: each["customerId"],
        stream=lambda each: each["stream"],
        lag=lambda each: each["lag"],
        outstanding=lambda each: each["outstanding"],
        group=lambda each: each["group"],
    )


@streams.command()
def tail(
    id: Id,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin with the oldest message.")] = False,
    limit: Most = 0,
    customer: Owner = "",
    as_json: JsonFlag = False,
) -> None:
    """Print each new message, in order. It takes nothing from other subscribers."""

    async def follow(hatchery: "Hatchery") -> None:
        name, count = f"tail-{uuid.uuid4().hex}", 0
        try:
            async with hatchery.subscribe(name, id, ordered=True, timeout_seconds=60, from_now=not from_start) as each:
                async for message in each:
                    text = message.data.decode(errors="backslashreplace")
                    if as_json:
                        about = {"index": message.index, "key": message.key, "partitionKey": message.partition_key}
                        print_json(about | {"data": text}, one_line=True)
                    else:
                        say(text)
                    sys.stdout.flush()
                    message.ack()
                    if (count := count + 1) == limit:
                        return
        finally:
            with suppress(ShoalError):
                await hatchery.unsubscribe(name)

    with suppress(KeyboardInterrupt):
        _with_hatchery(customer, follow)


@streams.command()
def publish(
    id: Id,
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help="One message each.")],
    key: Annotated[int, typer.Option(min=0, max=2**64 - 1, help="A number to seek by.")] = 0,
    partition_key: Annotated[str, typer.Option(help="Messages that share one keep their order.")] = "",
    customer: Owner = "",
) -> None:
    """Append to a stream, and print each message's index."""
    items = map(os.fsencode, data)
    for index in _with_hatchery(customer, lambda it: it.publish_many(id, items, key=key, partition_key=partition_key)):
        say(index)


@streams.command()
def unsubscribe(id: Id, customer: Owner = "") -> None:
    """Delete a subscription."""
    _with_hatchery(customer, lambda hatchery: hatchery.unsubscribe(id))
    say(f"Unsubscribed {id}")


@streams.command("delete")
def delete_stream(id: Id, customer: Owner = "") -> None:
    """Delete a stream that has no subscription, with its messages."""
    _with_hatchery(customer, lambda hatchery: hatchery.delete_stream(id))
    say(f"Deleted {id}")


def _listed(kind: str, customer_id: str | None) -> list[dict[str, Any]]:
    return list(Transport(find("api"), PATIENCE_SECONDS).each(dict, f"/hatchery/{kind}", {"customerId": customer_id}))


def _with_hatchery(customer_id: str, work: Callable[["Hatchery"], Awaitable[T]]) -> T:
    from shoal.streams.client import Hatchery

    async def run() -> T:
        async with Hatchery(customer_id=customer_id, patience_seconds=PATIENCE_SECONDS) as hatchery:
            return await work(hatchery)

    try:
        return asyncio.run(run())
    except UnicodeError:
        raise ShoalError("an id or a key is not valid UTF-8") from None
