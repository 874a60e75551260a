"""Queues, usage, tokens, webhook deliveries and dead letters."""

from datetime import UTC
from typing import Annotated

import msgspec
import typer

from shoal.cli.arguments import Customer, Id, ListsByDefault, Most
from shoal.cli.output import JsonFlag, note, print_fields, print_json, print_list, print_result, print_table
from shoal.cli.times import TIME_HELP, elapsed, moment, optional_time_ms, parse_time_ms, span
from shoal.client import Client
from shoal.client.replies import DeliveryState, Queue, Share
from shoal.client.transport import Transport
from shoal.connection import ShoalError, find

app = typer.Typer()
tokens, deliveries, dead_letters = (typer.Typer(cls=ListsByDefault) for _ in range(3))
app.add_typer(tokens, name="tokens", help="List, make or revoke tokens.")
app.add_typer(deliveries, name="deliveries", help="List or replay webhook deliveries.")
app.add_typer(dead_letters, name="dead-letters", help="List or replay the records that a service could not take.")

Since = Annotated[str | None, typer.Option(help=f"From this time on, {TIME_HELP}.", metavar="TIME")]
_MOST_HOLDERS = 3


@app.command()
def queues(as_json: JsonFlag = False) -> None:
    """Show who holds each limit's slots, and who waits."""
    found = Client().queues()
    if as_json or not found:
        print_list(found, as_json, "No limits; `shoal limits set` adds one.")
        return
    headers = ["limit", "maximum", "customer", "holding", "waiting", "recent use", "holders"]
    print_table(headers, (row for queue in found for row in [_total_row(queue), *map(_share_row, queue.shares)]))


@app.command()
def usage(
    since: Since = None,
    before: Annotated[str | None, typer.Option(help="Up to this time.", metavar="TIME")] = None,
    customer: Customer = None,
    as_json: JsonFlag = False,
) -> None:
    """Show each customer's slot-seconds by type, over whole UTC days."""
    after_ms, before_ms = optional_time_ms(since, UTC), optional_time_ms(before, UTC)
    print_list(
        Client().usage(customer_id=customer, after_ms=after_ms, before_ms=before_ms),
        as_json,
        "No use.",
        customer=lambda each: each.customer_id,
        billing_code=lambda each: each.billing_code,
        type=lambda each: each.type,
        attempts=lambda each: each.attempts,
        slot_seconds=lambda each: f"{each.slot_seconds:.1f}",
    )


@app.command()
def status(as_json: JsonFlag = False) -> None:
    """Show each replica of each service."""
    print_list(
        Client().status(),
        as_json,
        "No service has reported yet.",
        service=lambda each: each.service,
        instance=lambda each: each.instance,
        state=lambda each: "silent" if not each.alive else "ready" if each.ready else "starting",
        up=lambda each: elapsed(each.started_time, each.time),
        version=lambda each: each.version,
    )


@tokens.command("list")
def list_tokens(as_json: JsonFlag = False) -> None:
    """List them. This is the default."""
    print_list(
        Client().tokens,
        as_json,
        "No tokens but the operator's.",
        id=lambda each: each.id,
        customers=lambda each: each.customer_ids,
        types=lambda each: each.operation_types,
        read_only=lambda each: each.read_only,
        expires=lambda each: moment(each.expires_time),
        title=lambda each: each.title,
    )


@tokens.command()
def create(
    customer: Annotated[list[str] | None, typer.Option("--customer", "-c", help="It acts for this customer.")] = None,
    serves: Annotated[list[str] | None, typer.Option("--type", help="A worker may serve this type with it.")] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="It changes nothing.")] = False,
    expires: Annotated[str | None, typer.Option(help=f"After a span or at a time, {TIME_HELP}.")] = None,
    title: Annotated[str | None, typer.Option(help="What it is for.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a token, and print it. It cannot be shown again."""
    made = Client().tokens.create(
        customer_ids=customer or (),
        operation_types=serves or (),
        read_only=read_only,
        expires_ms=None if expires is None else parse_time_ms(expires, ahead=True),
        title=title,
    )
    note(f"Keep this token now. `shoal tokens revoke {made.id}` ends it.")
    print_result(made, as_json, made.token or "")


@tokens.command()
def revoke(id: Id, as_json: JsonFlag = False) -> None:
    """End a token, by its id."""
    print_result(Client().tokens.revoke(id), as_json, f"Revoked {id}")


@deliveries.command("list")
def list_deliveries(
    state: Annotated[DeliveryState | None, typer.Option("--state", "-s", help="Only those in this state.")] = None,
    customer: Customer = None,
    since: Since = None,
    limit: Most = 20,
    as_json: JsonFlag = False,
) -> None:
    """List them, newest first. This is the default."""
    after_ms = optional_time_ms(since)
    print_list(
        Client().deliveries.find(state=state, customer_id=customer, after_ms=after_ms, limit=limit or None),
        as_json,
        "No deliveries.",
        id=lambda each: each.id,
        state=lambda each: each.state,
        tries=lambda each: each.tries,
        created=lambda each: moment(each.created_time),
        about=lambda each: each.subject_id,
        url=lambda each: each.url,
        error=lambda each: each.error,
    )


@deliveries.command("show")
def show_delivery(id: Id, as_json: JsonFlag = False) -> None:
    """Show one, with its latest tries."""
    delivery = Client().deliveries.get(id)
    if as_json:
        print_json(delivery)
        return
    print_fields(
        id=delivery.id,
        about=f"{delivery.subject_id} ({delivery.kind})",
        customer=delivery.customer_id,
        url=delivery.url,
        state=delivery.state,
        next_try=moment(delivery.next_try_time),
    )
    print()
    rows = (
        [each.number, moment(each.time), each.http_status, span(each.duration_ms / 1000), each.error]
        for each in delivery.history
    )
    print_table(["try", "at", "status", "time", "error"], rows)


@deliveries.command("replay")
def replay_deliveries(
    id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None, since: Since = None, as_json: JsonFlag = False
) -> None:
    """Send one again now, or all that have failed since a time."""
    if id and not since:
        print_result(Client().deliveries.replay(id), as_json, f"Replaying {id}")
    elif since and not id:
        count = Client().deliveries.replay_failed(parse_time_ms(since))
        print_result({"replayed": count}, as_json, f"Replaying {count} that had failed")
    else:
        raise ShoalError("give either a delivery's id, or --since")


@deliveries.command()
def secret(customer: Customer = None, as_json: JsonFlag = False) -> None:
    """Print the secret with which a receiver verifies webhooks."""
    oarfish = Transport(find("oarfish"), patience_seconds=10)
    reply = msgspec.json.decode(oarfish.send("GET", "/secret", {"customerId": customer}))
    print_result(reply, as_json, reply["secrets"][0])


@dead_letters.command("list")
def list_dead_letters(limit: Most = 20, as_json: JsonFlag = False) -> None:
    """List them. This is the default."""
    print_list(
        Client().dead_letters.find(limit=limit or None),
        as_json,
        "No dead letters.",
        id=lambda each: each.id,
        at=lambda each: moment(each.time),
        holds=lambda each: each.messages or f"{each.bytes} bytes",
        replayable=lambda each: each.replayable,
        reason=lambda each: each.reason,
    )


@dead_letters.command("replay")
def replay_dead_letter(id: Id, as_json: JsonFlag = False) -> None:
    """Send one to its topic again."""
    print_result(Client().dead_letters.replay(id), as_json, f"Replayed {id}")


def _total_row(queue: Queue) -> list[object]:
    return [queue.limit, queue.maximum_running, "", queue.holding, queue.waiting, "", ""]


def _share_row(share: Share) -> list[object]:
    holders = share.holders[:_MOST_HOLDERS] + ["…"] * (len(share.holders) > _MOST_HOLDERS)
    return ["", "", share.customer_id, share.holding, share.waiting, span(share.recent_slot_seconds), holders]
