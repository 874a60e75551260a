"""Records a data folder with finished and running work, which later commits must open: python -m tests.chaos.stored"""

import argparse
import shutil
import tarfile
from pathlib import Path

from shoal.local.folder import FORMAT_VERSION
from tests.support import load
from tests.support.receiver import envelope
from tests.support.system import Up
from tests.support.waiting import eventually

KEPT = Path(__file__).with_name("folders")
YEARS = 10 * 365 * 86_400
# Nothing may run out of time while the folder lies in the repository.
CONFIG = f"""{load.CONFIG}
[scheduler]
retention_seconds = {YEARS}
queue_timeout_seconds = {YEARS}
[oarfish]
keep_seconds = {YEARS}
"""
THEN = {"name": "then", "type": "step", "payload": {"got": "@<waits.out>"}}
WAITING = {
    "approval": {"type": "approval"},
    "job": {"type": "awaitJob", "payload": {"jobId": "ends-later"}},
    "limited": {"type": "step", "params": {"forEach": [1, 2]}, "payload": "@<item>"},
}


def fill(up):
    """Leaves an agenda that has ended, one whose process runs, and one for each way to wait."""
    load.submit(up, ["finished"])
    load.checked_outputs(up, "finished")
    (up.folder / "closed").touch()
    load.submit(up, ["running"])
    eventually(lambda: load.results(up, "running")[1])
    load.answered(up.http.put, "/limit/step", json={"maximumRunning": 0})
    for name, waits in WAITING.items():
        agenda = {"id": name, "customerId": "acme", "operations": [{"name": "waits"} | waits, THEN]}
        load.answered(up.http.post, "/agenda", json=agenda)
    assert up.oarfish.post("/notify", content=envelope("ended", "ERROR")).is_success
    assert up.oarfish.post("/subscribe/never/completed", json={"url": "https://receiver.example/"}).is_success
    eventually(lambda: load.results(up, "job")[0]["counts"].get("running"))


def finish(up):
    """All that `fill` left must be there, and go on to its end."""
    load.checked_outputs(up, "finished")
    first = load.results(up, "running")[1]["first"]
    assert up.oarfish.get("/status/ended").text == "ERROR"
    assert "receiver.example" in up.oarfish.get("/triggers").text
    assert {load.results(up, name)[0]["processingState"] for name in WAITING} <= {"WAITING", "EXECUTING"}
    load.answered(up.http.delete, "/limit/step")
    load.answered(up.http.post, "/agenda/approval/approve", json={"by": "me"})
    assert up.oarfish.post("/notify", content=envelope("ends-later", "COMPLETED")).is_success
    assert load.checked_outputs(up, "running")["first"] == first
    got = {name: load.results(up, name, wait=90)[1]["then"]["given"]["got"] for name in WAITING}
    assert (got["approval"], got["job"]) == ({"by": "me"}, {"jobId": "ends-later", "state": "COMPLETED"})
    assert [item["given"] for item in got["limited"]] == [1, 2]
    load.answered(up.http.post, "/agenda/finished/rerun", json={"params": ["operationsToReset=second"]})
    load.checked_outputs(up, "finished")
    assert load.answered(up.http.get, "/deadletters")["all"] == []


def record(file):
    with Up(None, CONFIG, load.FILES) as up:
        fill(up)
        up.stop_all()
        # Each of these is made anew, and holds a password or a path.
        private = {"logs", "identity.json", "connection.json", "lock", "kafka/server.properties"}

        def keep(entry):
            entry.uname = entry.gname = ""
            return None if entry.name.removeprefix("./") in private else entry

        file.parent.mkdir(exist_ok=True)
        with tarfile.open(file, "w:xz") as archive:
            archive.add(up.data, ".", filter=keep)
    print(f"wrote {file.name}, {file.stat().st_size // 1000} kB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forget", action="store_true", help="drop the folders that were recorded before")
    if parser.parse_args().forget:
        shutil.rmtree(KEPT, ignore_errors=True)
    record(KEPT / f"format-{FORMAT_VERSION}.{len(list(KEPT.glob('*.tar.xz'))) + 1}.tar.xz")
