"""The `shoal` command against a real system."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from rich.console import Console

from shoal import Client
from shoal.cli.live import picture
from shoal.messages.commands import SubmitAgenda
from shoal.messages.topics import COMMANDS
from tests.support.commands import shoal_command
from tests.support.kafka import write_messages
from tests.support.names import fresh
from tests.support.receiver import Receiver
from tests.support.system import SHOAL
from tests.support.tools import ROOT
from tests.support.waiting import eventually

HOSTILE = "[bold red]\x1b]0;title\x07\x9b2J\u202e"
SPELLED = r"[bold red]\x1b]0;title\x07\x9b2J\u202e"
MANUAL = (ROOT / "docs/cli.md").read_text()


@pytest.fixture(scope="module")
def client(shoal):
    with Client(data=shoal.data) as connected:
        yield connected


@pytest.fixture
def name():
    return fresh("cli")


@pytest.fixture
def cli(shoal, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("SHOAL_DATA", str(shoal.data))
    monkeypatch.chdir(tmp_path)
    return shoal_command(monkeypatch, capsys)


def write(name, *operations, **fields):
    operations = [{"name": each["type"]} | each for each in operations]
    Path("agenda.json").write_text(json.dumps({"id": name, "customerId": name, "operations": operations} | fields))
    return "agenda.json"


def test_yaml_on_standard_input_is_watched_to_its_end(shoal, name):
    agenda = f"customerId: {name}\noperations:\n- {{name: a, type: echo, payload: '@<item>', params: {{forEach: [7]}}}}"
    done = shoal.cli("submit", "-", "--watch", input=agenda)
    assert done.returncode == 0, done.stderr
    assert "a[0]: succeeded  7\n" in done.stdout and "a: succeeded  [7]\n" in done.stdout


def test_a_watched_failure_exits_1_with_its_last_lines_and_can_be_looked_into(cli, name):
    file = write(name, {"type": "fail", "params": {"maximumAttempts": 2, "retryDelaySeconds": 0}})
    assert "  | it broke\n" in cli("submit", file, "--watch", fails=True).err
    assert re.search(r"fail +fail +failed .* attempt 2:", cli("show", name).out)
    assert re.search(r"Run 1, attempt 2 failed.*\n  \| it broke", cli("show", name, "fail").out)
    eventually(lambda: cli("logs", name, "-f").out == "fail | it broke\nfail #2 | it broke\n")
    assert json.loads(cli("logs", name, "--attempt", "2", "--json").out)["text"] == "it broke"
    assert "no operation named 'other'" in cli("show", name, "other", fails=True).err
    assert "has no output" in cli("output", name, "fail", fails=True).err
    assert json.loads(cli("rerun", name, "--watch", "--json", fails=True).out)["run"] == 2
    assert [each["agendaId"] for each in cli.json("list", "-c", name, "--state", "failed", "--since", "1h")] == [name]
    assert cli.json("list", "-c", name, "--state", "running") == []


def test_a_refused_agenda_lists_every_problem(cli, name):
    file = write(name, {"type": "echo"}, {"type": "b", "payload": "@<eccho.out>", "params": {"maximumAttempts": "x"}})
    first, second = cli("submit", file, fails=True).err.splitlines()
    assert first.startswith("error: $.operations[1].params.maximumAttempts: ")
    assert second.startswith("error: $.operations[1].payload: ") and "did you mean 'echo.out'" in second


@pytest.mark.parametrize("id", ["https://example.com/../a/cancel?x=1#y", ".", ".."])
def test_an_agenda_is_steered_by_an_id_that_looks_like_a_path(cli, name, id):
    assert cli("submit", write("other", {"type": "approval"}), "--id", id, "--customer", name).out == f"{id}\n"
    assert cli.json("pause", id)[0]["state"] == "paused"
    assert cli.json("resume", id)[0]["state"] != "paused"
    refused = cli("cancel", "no-such-agenda", id, fails=True)
    assert refused.out == f"Cancelled {id}\n" and refused.err.startswith("error: no-such-agenda: ")
    assert "was cancelled" in cli("watch", id, fails=True).err
    cli("rerun", id)
    assert name in cli("approvals").out
    cli("approve", id, "--output", "by: Ada")
    cli("watch", id)
    assert json.loads(cli("output", id).out) == {"approval": {"by": "Ada"}}
    assert json.loads(cli("show", id, "--source").out)["id"] == id
    cli("delete", id)
    assert "No agendas" in cli("list", "-c", name).err


def as_on_a_terminal():
    """A shell's background job ignores SIGINT, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_ctrl_c_leaves_a_watched_agenda_running_and_logs_are_followed_live(shoal, cli, client, name):
    cli("submit", write(name, {"type": "logMessages", "payload": {"logMessages": ["early"]}}, {"type": "approval"}))
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    options = {"env": environment, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([*SHOAL, "watch", name], **options, preexec_fn=as_on_a_terminal) as watch,
        subprocess.Popen([*SHOAL, "logs", name, "-f"], **options) as logs,
    ):
        try:
            assert logs.stdout.readline() == "logMessages | early\n"
            assert watch.stdout.readline()
            watch.send_signal(signal.SIGINT)
            assert watch.wait(60) == 130
            cli("reject", name)
            assert logs.wait(60) == 0
        finally:
            watch.kill()
            logs.kill()
    assert client.wait(name, 60).state == "failed"


def test_a_large_agenda_is_watched_and_shown_briefly_but_can_be_read_whole(cli, client, name):
    wide = {"type": "residentSample", "payload": {"resultPayload": "@<item>"}, "params": {"forEach": [*range(1500)]}}
    assert "residentSample: succeeded  [0,1,2," in cli("submit", write(name, wide), "--watch").out
    assert len(cli("show", name).out.splitlines()) < 250
    assert len({each.number for change in client.watch(name) for each in change.operation_progress}) == 1501
    assert len(list(client.operations(name, limit=1200))) == 1200


def test_users_text_stays_text(cli, client, name):
    file = write(name, {"type": "logMessages", "name": HOSTILE, "payload": {"logMessages": [HOSTILE]}}, title=HOSTILE)
    shown = [cli(*command).out for command in (["submit", file, "-w"], ["list", "-c", name], ["show", name])]
    shown += cli("show", name, HOSTILE).out, eventually(lambda: cli("logs", name).out)
    progress, console = client.progress(name), Console(width=200, color_system=None)
    with console.capture() as drawn:
        console.print(picture(progress, progress.operation_progress, 10))
    for text in (*shown, drawn.get()):
        assert SPELLED in text and text.replace("\n", "").isprintable()
    as_json = cli("show", name, "--json").out
    assert json.loads(as_json)["title"] == HOSTILE and as_json.replace("\n", "").isprintable()


def test_the_manuals_catalog_is_applied_twice_backfilled_and_removed(cli, client):
    Path("catalog.yaml").write_text(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    assert cli("apply", "catalog.yaml").out == cli("apply", "catalog.yaml").out
    assert re.search(r"films +studio +3", cli("customers").out)
    assert re.search(r"monthly +films +report +0 6 1 \* \* Europe/Paris +no", cli("schedules").out)
    assert cli.json("schedules", "pause", "monthly")["paused"] is True
    cli("schedules", "resume", "monthly")
    fired = cli.json("schedules", "backfill", "monthly", "2026-01-01", "2026-02-01")
    assert fired == ["monthly@2026-01-01T05:00:00Z", "monthly@2026-02-01T05:00:00Z"]
    days = eventually(lambda: len(found := cli.json("list", "--search", "monthly@2026")) == 2 and found)
    said = {eventually(lambda day=day: cli("logs", day["id"], "-f").out) for day in days}
    assert said == {"say | The report for 2026-01-01\n", "say | The report for 2026-02-01\n"}
    assert "in use" in cli("templates", "delete", "report", fails=True).err
    cli("limits", "set", "transcode", "5")
    eventually(lambda: re.search(r"type:transcode +5 ", cli("queues").out))
    for kind, id in [
        ("schedules", "monthly"),
        ("templates", "report"),
        ("limits", "transcode"),
        ("insights", "reports"),
    ]:
        assert id in cli(kind).out and json.loads(cli(kind, "show", id).out)["id"] == id
        cli(kind, "delete", id)
        assert id not in [entry["id"] for entry in cli.json(kind)]


def test_a_token_sees_one_customer_and_its_use_until_it_is_revoked(cli, name, monkeypatch):
    operations = [{"name": "echo", "type": "echo", "payload": "@<pop.payload::/n>"}]
    template = {"id": name, "customerId": name, "agenda": {"customerId": name, "operations": operations}}
    Path("catalog.json").write_text(json.dumps({"templates": [template]}))
    Path("input.yaml").write_text("n: 3")
    cli("apply", "catalog.json")
    made = cli.json("tokens", "create", "--customer", name, "--expires", "1h")
    assert made["id"] in cli("tokens").out and made["token"] not in cli("tokens", "--json").out

    monkeypatch.setenv("SHOAL_TOKEN", made["token"])
    cli("run", name, "--payload", "@input.yaml", "--watch")
    assert cli("output", "@latest", "echo").out == "3\n"
    eventually(lambda: re.search(rf"{name} +echo +1 ", cli("usage", "--since", "1d").out))
    cli("status", fails=True)

    monkeypatch.delenv("SHOAL_TOKEN")
    eventually(lambda: re.search(r"scheduler +\S+ +ready", cli("status").out))
    cli("tokens", "revoke", made["id"])
    monkeypatch.setenv("SHOAL_TOKEN", made["token"])
    assert "token" in cli("list", fails=True).err


def test_a_delivery_is_listed_shown_and_replayed(cli, name):
    with Receiver() as receiver:
        receiver.answers["/done"], url = 204, f"{receiver.url}/done"
        cli("submit", write(name, {"type": "residentSample"}, params={"callbackUrl": url}))
        (delivery,) = eventually(lambda: cli.json("deliveries", "-c", name, "--state", "delivered"))
        assert re.search(rf"{delivery['id']} +delivered +1 .* {name} +{url}", cli("deliveries", "-c", name).out)
        cli("deliveries", "replay", delivery["id"])
        eventually(lambda: re.search(r"^2 .* 204 ", cli("deliveries", "show", delivery["id"]).out, re.MULTILINE))
    assert len(receiver.calls) == 2
    assert cli.json("deliveries", "replay", "--since", "2999-01-01") == {"replayed": 0}
    assert cli("deliveries", "secret", "-c", name).out.startswith("whsec_")


def test_an_agenda_refused_on_kafka_is_a_dead_letter_that_runs_when_replayed(shoal, cli, client, name):
    client.catalog.put("resourcepool", {"id": name, "title": "Has no insights"})
    client.catalog.put("customer", {"id": name, "title": name, "resourcePoolId": name})
    write_messages(shoal.cluster, COMMANDS, SubmitAgenda(name, Path(write(name, {"type": "echo"})).read_text()))
    (letter,) = eventually(lambda: [each for each in cli.json("dead-letters", "-n", "0") if name in each["reason"]])
    assert re.search(rf"{letter['id']} .* SubmitAgenda +yes", cli("dead-letters").out)
    cli("customers", "delete", name)
    cli("dead-letters", "replay", letter["id"])
    eventually(lambda: cli.json("list", "-c", name, "--state", "succeeded"))
