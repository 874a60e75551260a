"""Commands that run Shoal itself."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

DataFolder = Annotated[Path | None, typer.Option("--data", help="Where all is kept. Default: SHOAL_DATA.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", help="A TOML file of settings. Default: SHOAL_CONFIG.")]


@app.command()
def up(
    data: DataFolder = None,
    config: ConfigFile = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65533, help="The API's; oarfish and the hatchery take the next two. 0 picks free ones."
        ),
    ] = None,
    kafka: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Use this broker, and start none.")] = None,
) -> None:
    """Run all of Shoal on this machine, until Ctrl-C."""
    from shoal.config import load_config
    from shoal.local.supervisor import Supervisor

    settings = load_config(config)
    Supervisor(settings, data or settings.data, port, kafka).run()


@app.command()
def serve(
    service: Annotated[str, typer.Argument(help="agenda-api, scheduler, pod-launcher, oarfish or hatchery.")],
    config: ConfigFile = None,
) -> None:
    """Run one service alone."""
    from shoal.config import ConfigError, load_config
    from shoal.local.services import SERVICES
    from shoal.service import serve as run

    if service not in SERVICES:
        raise ConfigError(f"there is no service {service!r}; use one of: {', '.join(SERVICES)}")
    settings = load_config(config)
    run(service, import_module(f"shoal_{service.replace('-', '_')}.main").main, settings)
