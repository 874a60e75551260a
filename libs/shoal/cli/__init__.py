"""The `shoal` command. Each module here has a Typer `app`, and only the one that is called is imported."""

import os
import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from shoal.connection import ADDRESS_VARIABLES, ShoalError

MODULES = {
    "local": ("up", "serve", "doctor"),
    "agendas": (
        *("submit", "run", "list", "show", "output", "watch", "logs"),
        *("cancel", "pause", "resume", "delete", "rerun", "approve", "reject", "approvals"),
    ),
    "authoring": ("validate", "graph", "schema"),
    "catalog": ("apply", "customers", "pools", "insights", "templates", "limits", "schedules"),
    "system": ("queues", "usage", "status", "tokens", "deliveries", "dead-letters"),
    "worker": ("worker",),
    "streams": ("agents", "streams"),
    "registry": ("convert-registry",),
}


def main() -> None:
    try:
        build(sys.argv[1] if sys.argv[1:] else "")(prog_name="shoal")
    except ModuleNotFoundError as error:
        _fail(f"this command needs the Python package {error.name!r}, which is not installed here")
    except Exception as error:
        # Imported only now, because each would slow every command down.
        from shoal.config.base import ConfigError
        from shoal.domain.problems import Refusal

        if isinstance(error, Refusal):
            _fail(*(f"{problem.path}: {problem.text}" for problem in error.problems))
        if isinstance(error, ShoalError | ConfigError | OSError):
            _fail(*str(error).split("\n"))
        raise


def build(command: str = "") -> typer.Typer:
    """An app that has `command`, or every command if there is no such one."""
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
    )
    app.callback()(_shoal)
    wanted = [module for module, commands in MODULES.items() if command in commands]
    for module in wanted or MODULES:
        try:
            app.add_typer(import_module(f"shoal.cli.{module}").app)
        except ModuleNotFoundError:
            # A service's image has only that service's libraries, and its help lists what works there.
            if wanted:
                raise
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"shoal {version('shoal')}")
        raise typer.Exit


def _shoal(
    data: Annotated[str, typer.Option(help="The data folder of `shoal up`. Default: SHOAL_DATA.", metavar="DIR")] = "",
    url: Annotated[str, typer.Option(help="Another Shoal's API; set SHOAL_TOKEN too. Default: SHOAL_URL.")] = "",
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Run pipelines of long jobs. Start with `shoal up`, then `shoal submit FILE --watch`."""
    if data:
        for variable in ADDRESS_VARIABLES.values():
            os.environ.pop(variable, None)
        os.environ["SHOAL_DATA"] = data
    if url:
        os.environ[ADDRESS_VARIABLES["api"]] = url


def _fail(*lines: str) -> NoReturn:
    from shoal.cli.output import plain

    for line in lines:
        print(f"error: {plain(line)}", file=sys.stderr)
    sys.exit(1)
