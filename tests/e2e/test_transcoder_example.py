"""examples/transcoder, as docs/webhooks.md runs it."""

import sys

import pytest

from shoal.local.ports import free_ports
from tests.support.processes import Process
from tests.support.tools import ROOT
from tests.support.waiting import eventually

EXAMPLE = ROOT / "examples" / "transcoder"


@pytest.fixture(scope="module")
def transcoder(shoal):
    (port,) = free_ports(1)
    command = [sys.executable, str(EXAMPLE / "transcoder.py"), str(port)]
    process = Process(command, shoal.folder / "transcoder.log", shoal.cli_environment).start()
    try:
        eventually(lambda: "listening" in process.logs())
        yield process, port
    finally:
        process.kill()


@pytest.mark.parametrize("seconds", [0.5, 0], ids=["notified while waiting", "notified before awaitJob starts"])
def test_an_agenda_submits_a_job_awaits_it_and_calls_back(shoal, transcoder, tmp_path, seconds):
    process, port = transcoder
    text = (EXAMPLE / "agenda.yaml").read_text()
    assert text in (ROOT / "docs" / "webhooks.md").read_text()
    (file := tmp_path / "agenda.yaml").write_text(
        text.replace("8790", str(port)).replace("seconds: 2", f"seconds: {seconds}")
    )
    agenda_id = f"transcode-{port}-{int(seconds * 10)}"
    submitted = shoal.cli("submit", file, "--watch", "--id", agenda_id)
    assert submitted.returncode == 0, submitted.stdout + submitted.stderr
    assert "clip-720p.mp4" in shoal.http.get(f"/progress/agenda/{agenda_id}").text
    eventually(lambda: f"called back: agenda.succeeded {agenda_id}" in process.logs())
