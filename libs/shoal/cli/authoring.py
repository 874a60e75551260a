"""Checking and drawing agendas. None of this needs a running Shoal."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from shoal.authoring.mermaid import flowchart
from shoal.cli.arguments import File, read_agenda_file
from shoal.cli.output import JsonFlag, note, print_json, say
from shoal.config import load_config
from shoal.connection import ShoalError
from shoal.domain.agenda import Plan, parse_agenda
from shoal.domain.problems import Refusal
from shoal.domain.settings import Limits
from shoal.domain.values import dump
from shoal.messages.base import Problem

app = typer.Typer()

ConfigFile = Annotated[Path | None, typer.Option(help="Check against this config's [limits].", metavar="FILE")]


@app.command()
def validate(
    files: Annotated[list[Path], typer.Argument(help="JSON or YAML; - is standard input.", metavar="FILE...")],
    config: ConfigFile = None,
    as_json: JsonFlag = False,
) -> None:
    """Check agendas as the server would, without one."""
    limits = load_config(config).limits
    verdicts = [(file, *_judge(file, limits)) for file in files]
    if as_json:
        print_json([{"file": str(file), "problems": bad, "warnings": odd} for file, bad, odd in verdicts])
    for file, problems, warnings in [] if as_json else verdicts:
        for level, found in (("error", problems), ("warning", warnings)):
            for problem in found:
                note(f"{level}: {f'{file}, {problem.path}: ' if problem.path else ''}{problem.text}")
        if not problems:
            say(f"{file} is valid")
    if any(problems for _, problems, _ in verdicts):
        raise typer.Exit(1)


@app.command()
def graph(file: File, config: ConfigFile = None) -> None:
    """Print an agenda as a Mermaid flowchart."""
    print(flowchart(_plan(file, load_config(config).limits).operations))


@app.command()
def schema() -> None:
    """Print the JSON Schema of an agenda, for editors."""
    print(files("shoal_schemas").joinpath("agenda.schema.json").read_text(), end="")


def _judge(file: Path, limits: Limits) -> tuple[tuple[Problem, ...], tuple[Problem, ...]]:
    """Its problems, and its warnings."""
    try:
        return (), _plan(file, limits).warnings
    except Refusal as refusal:
        return refusal.problems, ()
    except ShoalError as error:
        return (Problem("", str(error)),), ()


def _plan(file: Path, limits: Limits) -> Plan:
    return parse_agenda(dump(read_agenda_file(file)), limits)
