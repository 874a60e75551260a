"""Commands that run Shoal itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

ConfigFile = Annotated[Path | None, typer.Option("--config", help="A TOML file of settings. Default: SHOAL_CONFIG.")]


@app.command()
def serve(
    service: Annotated[str, typer.Argument(help="agenda-api, scheduler, pod-launcher, oarfish or hatchery.")],
    config: ConfigFile = None,
) -> None:
    """Run one service alone."""
    from shoal.config import ConfigError, load_config
    from shoal.local.services import SERVICES
    from shoal.service import serve as run

    with _one_line_errors():
        if service not in SERVICES:
            raise ConfigError(f"there is no service {service!r}; use one of: {', '.join(SERVICES)}")
        settings = load_config(config)
    run(service, import_module(f"shoal_{service.replace('-', '_')}.main").main, settings)


@contextmanager
def _one_line_errors() -> Iterator[None]:
    from shoal.config import ConfigError

    try:
        yield
    except ConfigError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None
