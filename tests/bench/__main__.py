"""Runs benchmarks, each in a process of its own: `python -m tests.bench [NAME ...] [--quick] [its own options]`.

A benchmark is a module of this folder with a `main()`, plain or async. Its options are in `sys.argv`.
"""

import ast
import inspect
import itertools
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import uvloop

DEFAULT = ("engines", "processes", "streams")


def benchmarks() -> dict[str, str]:
    """Each one's name and the first line of its docstring, found without importing it."""
    found = {}
    for file in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        module = ast.parse(file.read_text())
        if any(getattr(statement, "name", None) == "main" for statement in module.body):
            found[file.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return found


def run_here(name: str, summary: str, options: list[str]) -> None:
    print(f"\n{name}: {summary}", flush=True)
    sys.argv = [f"python -m tests.bench {name}", *options]
    outcome = import_module(f"tests.bench.{name}").main()
    if inspect.iscoroutine(outcome):
        uvloop.run(outcome)


def run(arguments: list[str]) -> str | None:
    """Returns what went wrong, if anything. A missed target is printed, and is not an error."""
    known = benchmarks()
    names = list(itertools.takewhile(lambda argument: not argument.startswith("-"), arguments))
    options = arguments[len(names) :]
    if not names and {"-h", "--help", "--list"} & set(options):
        print(__doc__, *(f"  {name:18} {summary}" for name, summary in known.items()), sep="\n")
        print(f"\n`all` runs every one. With no name: {', '.join(DEFAULT)}.")
        return None
    names = list(known) if names == ["all"] else names or [name for name in DEFAULT if name in known]
    if unknown := [name for name in names if name not in known]:
        return f"no benchmark is called {unknown[0]!r}; use one of: {', '.join(known)}"
    if len(names) == 1:
        run_here(names[0], known[names[0]], options)
        return None
    failed = [name for name in names if subprocess.call([sys.executable, "-m", "tests.bench", name, *options])]
    return f"failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
