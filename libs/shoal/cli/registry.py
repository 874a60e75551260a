"""`shoal convert-registry`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from shoal.cli.output import note

app = typer.Typer()


@app.command("convert-registry")
def convert(file: Annotated[Path, typer.Argument(help="POP's registry.json, or - for standard input.")]) -> None:
    """Print a POP registry as Shoal's config. What cannot be carried over is named on standard error."""
    import tomli_w

    from shoal.authoring.documents import read_document
    from shoal.authoring.pop_registry import convert_registry

    handlers, notes = convert_registry(read_document(file))
    tomli_w.dump({"handlers": handlers}, sys.stdout.buffer)
    for text in notes:
        note(f"note: {text}")
