"""Everything in examples/, and the pages that a new user follows."""

import json
import os
import pty
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import psutil
import pytest

from examples.video.clip import render
from shoal import Client
from shoal.authoring.documents import read_document
from tests.support.processes import Process
from tests.support.system import SHOAL, Up
from tests.support.tools import ROOT
from tests.support.waiting import eventually

EXAMPLES = ROOT / "examples"
TUTORIAL = (ROOT / "docs/first-pipeline.md").read_text()
SAVED = dict(re.findall(r"`(\w+\.\w+)`:\n\n```\w+\n(.*?)```", TUTORIAL, re.DOTALL))
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def system(kafka):
    """`shoal up` in the tutorial's folder, with the video handlers too."""
    video = {name: (EXAMPLES / "video" / name).read_text() for name in ("handlers.py", "media.py")}
    files = {name: text for name, text in SAVED.items() if name != "shoal.toml"} | video
    with Up(kafka, SAVED["shoal.toml"] + (EXAMPLES / "video/shoal.toml").read_text(), files, ENVIRONMENT) as up:
        yield up


@pytest.fixture(scope="module")
def client(system):
    with Client(data=system.data) as connected:
        yield connected


def test_the_tutorials_files_are_the_hello_example():
    assert {file.name: file.read_text() for file in (EXAMPLES / "hello").iterdir() if file.is_file()} == SAVED


def test_the_tutorials_commands_print_what_it_says(system):
    sessions = "".join(re.findall(r"```console\n(.*?)```", TUTORIAL, re.DOTALL))
    steps = [step.split("\n", 1) for step in re.split(r"^\$ ", sessions, flags=re.MULTILINE)[1:]]
    assert len(steps) > 5
    for command, expected in steps:
        options = {"env": system.cli_environment, "cwd": system.folder, "text": True}
        done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
        assert re.fullmatch(".*".join(map(re.escape, expected.split("…"))), done.stdout, re.DOTALL), done.stdout
        assert done.returncode == ("error:" in expected), command


def test_the_readmes_commands(system):
    readme = (ROOT / "README.md").read_text()
    commands = [
        line.split("#")[0].split()
        for block in re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)
        for line in block.splitlines()
    ]
    targets = [command[1] for command in commands if command[0] == "make"]
    assert targets[:2] == ["demo", "test"]
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    up, *others = (command[1:] for command in commands if command[0] == "shoal")
    assert (ROOT / up[-1]).read_text() == SAVED["shoal.toml"]  # which `system` is running
    assert all(SAVED[name] in readme for name in ("agenda.yaml", "split.py", "shoal.toml"))
    printed = [
        subprocess.check_output([*SHOAL, *each], cwd=ROOT, env=system.cli_environment, text=True) for each in others
    ]
    assert json.loads(printed[-1]) == ["HELLO", "FROM", "SHOAL"]


def test_the_python_page_runs(system):
    programs = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert programs
    subprocess.run([sys.executable, "-c", "\n".join(programs)], env=system.cli_environment, check=True)


def test_the_data_pipeline_totals_its_files_on_a_warm_worker(system, client):
    folder, environment = EXAMPLES / "data", system.cli_environment
    worker = Process([*SHOAL, "worker", "sales_worker:worker"], system.folder / "worker.log", environment, folder)
    worker.start()
    try:
        printed = subprocess.check_output([sys.executable, folder / "pipeline.py"], env=environment)
    finally:
        worker.stop()
    bad_row = "south.csv, line 4, is not a sale"
    assert json.loads(printed) == {"cents": {"net": 3750, "float": 800, "rope": 3100}, "badRows": [bad_row]}
    (run,) = client.agendas(search="Sales in")
    assert eventually(lambda: [line.text for line in client.logs(run.id)]) == [bad_row]


@pytest.mark.parametrize(
    ("euros", "decide", "state", "said"),
    [
        (480, Client.approve, "succeeded", "Paid 480 euros, approved by Ada"),
        (480, Client.reject, "failed", 'No refund for A-1041: rejected: {"by":"Ada"}'),
        (20, None, "succeeded", "Paid 20 euros, approved by nobody"),
    ],
    ids=["approved", "rejected", "too small to ask"],
)
def test_the_approval_flow(client, euros, decide, state, said):
    agenda = read_document(EXAMPLES / "approval/agenda.yaml")
    agenda["operations"][0]["payload"]["resultPayload"]["euros"] = euros
    id = client.submit(agenda).id
    if decide:
        assert [each.input for each in eventually(lambda: list(client.approvals()))] == [
            {"order": "A-1041", "euros": 480}
        ]
        decide(client, id, {"by": "Ada"})
    assert client.wait(id, 60).state == state
    assert eventually(lambda: [line.text for line in client.logs(id)]) == [said]


def play(master):
    """For each rendition: its size, where the ball is in each frame, and its seconds of sound."""
    played = []
    for name in re.findall(r"^[^#].*", master.read_text(), re.MULTILINE):
        balls, seconds = [], 0
        with av.open(master.parent / name) as stream:
            for frame in stream.decode():
                if isinstance(frame, av.AudioFrame):
                    seconds += frame.samples / frame.sample_rate
                    continue
                ball = frame.to_ndarray()[: frame.height] > 220  # the brightness plane comes first
                across, down = np.flatnonzero(ball.any(axis=0)), np.flatnonzero(ball.any(axis=1))
                balls.append((across.mean() / frame.width, down.mean() / frame.height))
            played.append(((stream.streams.video[0].width, stream.streams.video[0].height), balls, seconds))
    return played


def seconds_of(master):
    with av.open(master) as stream:
        return stream.duration / av.time_base


CLIPS = {
    "silent, odd and portrait": (
        {"seconds": 2.5, "width": 181, "height": 321, "audio": False},
        [(180, 318), (144, 254)],
        (0.1, 0.7),
    ),
    "held upright, as a phone records": (
        {"seconds": 0.5, "width": 160, "height": 90, "rotation": -90},
        [(90, 160)],
        (0.3, 0.1),
    ),
    "a single frame": ({"seconds": 1 / 24, "width": 64, "height": 48}, [(64, 48)], (0.1, 0.7)),
}


@pytest.mark.parametrize(("clip", "sizes", "first_ball"), CLIPS.values(), ids=list(CLIPS))
def test_any_shape_of_video_becomes_a_stream(client, tmp_path, clip, sizes, first_ball):
    render(tmp_path / "clip.mp4", **clip)
    client.catalog.put("agendatemplate", read_document(EXAMPLES / "video/catalog.yaml")["templates"][0])
    id = client.run_template("video", {"video": str(tmp_path / "clip.mp4"), "out": str(tmp_path)}).id
    assert (progress := client.wait(id, 150)).state == "succeeded", progress.reason
    played = play(tmp_path / "master.m3u8")
    assert [size for size, _, _ in played] == sizes
    for _, balls, sound_seconds in played:
        assert len(balls) == round(clip["seconds"] * 24)
        assert balls[0] == pytest.approx(first_ball, abs=0.02)
        assert sound_seconds == pytest.approx(clip["seconds"] * clip.get("audio", True), abs=0.1)


def test_a_file_that_is_no_video_fails_once_and_says_so(client, tmp_path):
    (tmp_path / "clip.mp4").write_text("not a video")
    client.catalog.put("agendatemplate", read_document(EXAMPLES / "video/catalog.yaml")["templates"][0])
    id = client.run_template("video", {"video": str(tmp_path / "clip.mp4"), "out": str(tmp_path)}).id
    (attempt,) = client.wait(id, 60).operations["probe"].attempts
    assert "Invalid data" in attempt.log_tail


@pytest.mark.timeout(400)
def test_the_demo_draws_its_progress_leaves_a_stream_and_stops_everything(tmp_path):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "50", "DEMO_OF": str(tmp_path)}
    command = [sys.executable, EXAMPLES / "video/demo.py", "--out", "the stream"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=terminal, stderr=terminal) as demo:
        os.close(terminal)
        drawn = subprocess.run(["cat"], stdin=screen, capture_output=True).stdout.decode()
    os.close(screen)
    assert demo.returncode == 0, drawn
    assert "rendition[2]/chunk[2]" in drawn and "running" in drawn and "━" in drawn

    master = tmp_path / "the stream/master.m3u8"
    played = play(master)
    assert [size for size, _, _ in played] == [(1280, 720), (852, 480), (640, 360)]
    assert seconds_of(master) == pytest.approx(6, abs=0.05)
    for _, balls, sound_seconds in played:
        assert len(balls) == 6 * 24
        assert all(earlier[0] < later[0] for earlier, later in pairwise(balls)), "a frame is repeated or misplaced"
        assert sound_seconds == pytest.approx(6, abs=0.1)
    marks = ((each.info["environ"] or {}).get("DEMO_OF") for each in psutil.process_iter(["environ"]))
    assert str(tmp_path) not in marks
