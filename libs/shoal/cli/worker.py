"""`shoal worker`."""

import logging
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shoal.connection import ShoalError

if TYPE_CHECKING:
    from shoal.worker import Worker

app = typer.Typer()


@app.command()
def worker(
    target: Annotated[
        str, typer.Argument(metavar="MODULE:WORKER", help="Where the Worker is, such as tasks:worker or jobs/tasks.py.")
    ],
    concurrency: Annotated[int | None, typer.Option(min=1, help="How many operations run at once.")] = None,
    name: Annotated[str | None, typer.Option(help="Shown in the hatchery's status.")] = None,
    address: Annotated[str | None, typer.Option(help="The hatchery's HOST:PORT, or tls://HOST:PORT.")] = None,
    drain_seconds: Annotated[
        float | None, typer.Option(min=0, help="How long to wait for running operations after SIGTERM.")
    ] = None,
) -> None:
    """Serve operation types with Python functions, until SIGTERM or Ctrl-C."""
    found = load_worker(target)
    # After the import, so that the module's own set-up of logging wins.
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    options = {"concurrency": concurrency, "name": name, "address": address, "drain_seconds": drain_seconds}
    for option, value in options.items():
        if value is not None:
            setattr(found, option, value)
    found.run()


def load_worker(target: str) -> "Worker":
    """A fault in the module's own code keeps its stack trace, which its author needs."""
    from shoal.worker import Worker

    where, _, attribute = target.partition(":")
    folder, module_name = (Path(where).parent, Path(where).stem) if where.endswith(".py") else (Path(), where)
    sys.path.insert(0, str(folder.resolve()))
    missing = ShoalError(f"there is no module {module_name!r} in {folder.resolve()}, or among the installed packages")
    if not all(module_name.split(".")):
        raise missing
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if f"{module_name}.".startswith(f"{error.name}."):
            raise missing from None
        raise
    workers = {name: value for name, value in vars(module).items() if isinstance(value, Worker)}
    if found := workers.get(attribute or "worker"):
        return found
    advice = f"use {' or '.join(f'{where}:{name}' for name in workers)}" if workers else "add `worker = Worker()` to it"
    raise ShoalError(f"{module.__file__ or where} has no Worker called {attribute or 'worker'!r}; {advice}")
