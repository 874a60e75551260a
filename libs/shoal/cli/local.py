"""Commands that run Shoal itself."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from shoal.cli.output import JsonFlag, print_json, say

app = typer.Typer()

DataFolder = Annotated[Path | None, typer.Option("--data", help="Where all is kept. Default: SHOAL_DATA.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", envvar="SHOAL_CONFIG", help="A TOML file of settings.")]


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
    from shoal.local.supervisor import Supervisor

    Supervisor(config, data, port, kafka).run()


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


@app.command()
def doctor(data: DataFolder = None, config: ConfigFile = None, as_json: JsonFlag = False) -> None:
    """Check an installation, and say how to fix what is wrong."""
    from shoal.local.doctor import Doctor

    findings = []
    for finding in Doctor(config, data).examine():
        findings.append(finding)
        if not as_json:
            say(f"{finding.verdict:<8} {finding.check:<16} {finding.text}")
            if finding.fix:
                say(f"{'':<25} Fix: {finding.fix}")
    if as_json:
        print_json([finding._asdict() for finding in findings])
    raise typer.Exit(1 if any(finding.verdict == "problem" for finding in findings) else 0)
