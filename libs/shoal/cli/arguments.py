"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from shoal.connection import ShoalError

Id = Annotated[str, typer.Argument(metavar="ID")]
File = Annotated[Path, typer.Argument(help="JSON or YAML; - is standard input.", allow_dash=True, metavar="FILE")]
Customer = Annotated[str | None, typer.Option("--customer", "-c", help="Only this customer's.", metavar="ID")]
Most = Annotated[int, typer.Option("--limit", "-n", min=0, help="At most this many; 0 is all.", metavar="N")]


class ListsByDefault(TyperGroup):
    """`shoal tokens --json` is `shoal tokens list --json`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if is_bare and not ctx.resilient_parsing else args)


def read_object(file: Path, what: str) -> dict[str, Any]:
    from shoal.authoring.documents import read_document

    document = read_document(file)
    if type(document) is not dict:
        raise ShoalError(f"{file} should hold {what}")
    return document


def read_agenda_file(file: Path) -> dict[str, Any]:
    return read_object(file, "an agenda: an object with a customerId and a list of operations")


def read_value(text: str | None, option: str) -> Any:
    """JSON or YAML as it is typed, or from a file as @FILE."""
    from shoal.authoring.documents import parse_document, read_document

    if text is None:
        return None
    return read_document(text[1:]) if text.startswith("@") else parse_document(text, option)
