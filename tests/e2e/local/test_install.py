"""Shoal as a user installs it, away from the checkout."""

import json
import subprocess
import sys

import pytest

from shoal.local.java import find_java
from tests.support import load
from tests.support.system import Up
from tests.support.tools import ROOT

UV = [sys.executable, "-m", "uv", "--quiet"]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel(folder):
    run(*UV, "build", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def repository(folder):
    """What a commit of the working tree would hold."""
    git = ["git", "--git-dir", folder / "shoal.git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run(*git, "init", "--quiet", "--bare")
    run(*git, "--work-tree", ROOT, "add", "--all", cwd=ROOT)
    run(*git, "--work-tree", ROOT, "commit", "--quiet", "--no-gpg-sign", "--message", "Test", cwd=ROOT)
    return f"git+file://{folder}/shoal.git"


@pytest.mark.timeout(400)
@pytest.mark.parametrize("source", [wheel, repository])
def test_an_installed_shoal_runs_an_agenda(source, tmp_path):
    environment = tmp_path / "environment"
    run(*UV, "venv", "--python", sys.executable, environment)
    run(*UV, "pip", "install", "--python", environment, "--constraint", ROOT / "constraints.txt", source(tmp_path))
    shoal, files = environment / "bin" / "shoal", load.FILES | {"agenda.json": json.dumps(load.agenda("first"))}
    java = {"JAVA_HOME": str(find_java().path.parents[1])}
    with Up(None, load.CONFIG, files, java, shoal=[shoal]) as up:
        run(shoal, "submit", "agenda.json", "--watch", env=up.cli_environment, cwd=up.folder)
        assert load.results(up, "first")[0]["state"] == "succeeded"
        load.checked_outputs(up, "first")
