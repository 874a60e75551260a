"""What the command does without a server."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC
from importlib import import_module
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from typer.main import get_group

from shoal import ShoalError
from shoal.cli import MODULES, build
from shoal.cli.times import parse_time_ms, span
from tests.support.commands import shoal_command
from tests.support.tools import ROOT

HELLO = ROOT / "examples/hello/agenda.yaml"


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(os, "environ", {"SHOAL_DATA": str(tmp_path)})
    monkeypatch.chdir(tmp_path)
    return shoal_command(monkeypatch, capsys)


def python(program, *arguments, **environment):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_each_module_has_the_commands_that_it_is_listed_with():
    for module, commands in MODULES.items():
        assert set(get_group(import_module(f"shoal.cli.{module}").app).commands) == set(commands)


def test_the_manual_has_every_command_and_no_option_that_does_not_exist():
    root, named = get_group(build()), set()
    for usage in re.findall(r"`shoal ([a-z][^`|]*)`", (ROOT / "docs/cli.md").read_text()):
        first, second, *_ = [*usage.split(), ""]
        command = root.commands[first]
        if members := getattr(command, "commands", None):
            command = members.get(second) or members.get("list", command)
        assert set(re.findall(r"--[a-z-]+", usage)) <= {name for param in command.params for name in param.opts}, usage
        named.add(first)
    assert named == set(root.commands)


def test_listing_imports_nothing_heavy():
    done = python("import sys, shoal.cli; shoal.cli.build('list'); print(*sys.modules)")
    assert "shoal.client" in done.stdout.split()
    assert not set(done.stdout.split()) & {"confluent_kafka", "fastapi", "grpc", "rich", "ruamel", "shoal.messages"}


def test_help_and_errors_work_where_only_a_services_libraries_are_installed():
    program = "import sys; sys.modules.update(grpc=None, kubernetes=None, ruamel=None); import shoal.cli as c; c.main()"
    assert "serve" in python(program, "--help").stdout
    assert re.fullmatch(r"error: .* package 'ruamel.*\n", python(program, "validate", HELLO).stderr)


def test_the_shell_completes_commands():
    asking = {"_SHOAL_COMPLETE": "complete_bash", "COMP_WORDS": "shoal schedules ba", "COMP_CWORD": "2"}
    assert python("import shoal.cli; shoal.cli.main()", **asking).stdout.split() == ["backfill"]


def test_version_and_schema(cli):
    assert re.fullmatch(r"shoal \d+\.\d+\.\d+\n", cli("--version").out)
    assert json.loads(cli("schema").out)["title"] == "Shoal agenda"


def test_validate_judges_each_file_and_names_each_problem(cli):
    Path("bad.yaml").write_text(HELLO.read_text().replace("@<words.", "@<word."))
    Path("odd.yaml").write_text(HELLO.read_text() + "params: {priorty: 1}")
    printed = cli("validate", "bad.yaml", "absent.json", "odd.yaml", fails=True)
    bad, absent, odd = printed.err.splitlines()
    assert bad.startswith("error: bad.yaml, $.operations[1].params.forEach: ") and "did you mean 'words.out'" in bad
    assert absent == "error: cannot read absent.json: No such file or directory"
    assert odd.startswith("warning: odd.yaml, $.params.priorty: ")
    assert printed.out == "odd.yaml is valid\n"
    assert cli.json("validate", HELLO)[0]["problems"] == []
    assert "n1 --> n2" in cli("graph", HELLO).out


CATALOGS = {
    "limts: []": "$.limts: is not known here; did you mean 'limits'?",
    "limits: {a: 1}": "$.limits: must be a list",
    "limits: [{maximumRunning: 1}]": "$.limits[0]: must be an object with an id",
    "limits: [{id: a, maxRunning: 1}]": "$.limits[0].maxRunning: is not known here; did you mean 'maximumRunning'?",
    "limits: [{id: a, maximumRunning: -1}]": "$.limits[0].maximumRunning: expected `int` >= 0",
    "limits: [{id: a, schedulingAlgorithm: x}]": "$.limits[0].schedulingAlgorithm: invalid enum value 'x'; use one of",
    "limits: [{id: a}, {id: a}]": "$.limits[1].id: is already the id of $.limits[0]",
    "- a": "catalog.yaml should hold an object",
}


@pytest.mark.parametrize(("text", "error"), CATALOGS.items())
def test_a_bad_catalog_is_refused_before_any_server_is_asked(cli, text, error):
    Path("catalog.yaml").write_text(text)
    assert cli("apply", "catalog.yaml", fails=True).err.startswith(f"error: {error}")


def test_with_no_system_one_line_says_what_to_do(cli):
    assert re.fullmatch(
        r"error: no Shoal has started in elsewhere; .*\n", cli("--data", "elsewhere", "list", fails=True).err
    )


def test_times_are_read_as_people_type_them(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 10_000)
    assert (parse_time_ms("1.5h"), parse_time_ms("2m", ahead=True)) == (4_600_000, 10_120_000)
    assert parse_time_ms("1970-01-02", zone=ZoneInfo("Europe/Paris")) == 23 * 3_600_000
    assert parse_time_ms("1970-01-02", zone=UTC, end_of_day=True) == 48 * 3_600_000
    assert parse_time_ms("1970-01-02T00:00Z", zone=ZoneInfo("Europe/Paris"), end_of_day=True) == 24 * 3_600_000
    with pytest.raises(ShoalError, match="is not a time"):
        parse_time_ms("01/02/2027")
    assert [span(seconds) for seconds in (0.25, 1.5, 61, 3660, 90_000)] == ["250ms", "1.5s", "1m01s", "1h01m", "1d01h"]
