"""The `shoal` command. Each module here has a Typer `app`, and only the one that is called is imported."""

import sys
from importlib import import_module

MODULES = {
    "local": ("up", "serve", "doctor"),
    "worker": ("worker",),
    "streams": ("agents", "streams"),
    "registry": ("convert-registry",),
}


def main() -> None:
    import typer

    wanted = [module for module, commands in MODULES.items() if sys.argv[1:2] and sys.argv[1] in commands]
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(help="Run pipelines of long jobs.")(lambda: None)
    for module in wanted or MODULES:
        app.add_typer(import_module(f"shoal.cli.{module}").app)
    app()
