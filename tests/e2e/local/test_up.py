"""A real `shoal up` with its own broker, broken in each way that it must survive. The tests share it, in order."""

import json
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from shoal.local.services import SERVICES
from shoal.messages.events import OperationChanged
from shoal.messages.topics import AGENDAS
from tests.support import load
from tests.support.kafka import read_messages
from tests.support.processes import alive
from tests.support.system import Services, Up
from tests.support.waiting import eventually

IN_FLIGHT = 200


@pytest.fixture(scope="module")
def up():
    with Up(None, load.CONFIG, load.FILES) as system:
        yield system


def test_it_tells_how_to_connect_and_only_its_owner_can_read_that(up):
    connection = up.connection
    port = int(connection["api"].removeprefix("http://127.0.0.1:"))
    assert (connection["oarfish"], connection["hatchery"]) == (f"http://127.0.0.1:{port + 1}", f"127.0.0.1:{port + 2}")
    assert set(connection["pids"]) == {"kafka", *SERVICES}
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (up.data, up.data / "connection.json")]
    assert modes == [0o700, 0o600]
    eventually(lambda: f"{connection['api']}/#token={up.token}" in up.supervisor.logs())
    sockets = [each for pid in connection["pids"].values() for each in psutil.Process(pid).net_connections()]
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_a_second_one_on_the_folder_or_the_port_is_refused_in_one_line(up, tmp_path):
    before, port = up.connection, up.connection["api"].rpartition(":")[2]
    for arguments, cause in [([], "already running"), (["--data", tmp_path, "--port", port], f"port {port} is not")]:
        done = up.cli("up", *arguments)
        assert done.returncode == 1 and cause in done.stderr and done.stderr.count("\n") == 1, done.stderr
    assert up.connection == before


def test_a_wrong_broker_password_is_said_plainly(up):
    system = Services(up.connection["kafka"], {"kafka": {"client": {"sasl.password": "hunter2"}}}, ["scheduler"])
    with pytest.raises(RuntimeError, match=r"(?s)exited with 2.*refused the login.*check sasl") as raised, system:
        pass
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("victim", [*SERVICES, "kafka"])
def test_kill_9_loses_no_agenda_and_no_result(up, victim):
    names = [f"{victim}-{number}" for number in range(IN_FLIGHT + 20)]
    (gate := up.folder / "closed").touch()
    load.submit(up, names[:IN_FLIGHT])
    recorded = eventually(lambda: load.results(up, names[0])[1])
    with ThreadPoolExecutor(1) as pool:
        latecomers = pool.submit(load.submit, up, names[IN_FLIGHT:])
        gate.unlink()
        up.kill(victim)
        load.results(up, names[0])  # a read during the outage is answered, or refused with 503
        latecomers.result()
    outputs = {name: load.checked_outputs(up, name) for name in names}
    assert outputs[names[0]]["first"] == recorded["first"]
    told = {}
    for event in read_messages(up.cluster, AGENDAS.events):
        if isinstance(event, OperationChanged) and event.state == "succeeded":
            assert told.setdefault((event.progress_id, event.number), event.output_json) == event.output_json
    assert len(told) >= 2 * len(names)


def test_doctor_passes_a_healthy_system_and_names_a_type_that_nothing_serves(up):
    def report():
        done = up.cli("doctor", "--json")
        return done.returncode, {each["check"]: each for each in json.loads(done.stdout)}

    assert eventually(lambda: (found := report())[0] == 0 and found[1])["services"]["verdict"] == "ok"
    load.submit(up, ["orphan"], second="transcode")
    eventually(lambda: load.results(up, "orphan")[1])
    code, findings = report()
    assert code == 1 and "transcode" in findings["operation types"]["text"]
    assert "[handlers.transcode]" in findings["operation types"]["fix"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_nothing_outlives_the_supervisor_and_all_comes_back_even_without_sql(up, ending):
    done, held = f"done-{ending}", f"held-{ending}"
    load.submit(up, [done], second="step")
    before = up.connection, load.checked_outputs(up, done), up.http.get("/agenda?limit=50").json()["all"]
    (gate := up.folder / "closed").touch()
    load.submit(up, [held])
    supervisor = psutil.Process(up.supervisor.pid)

    def family_with_a_handler():
        family = supervisor.children(recursive=True)
        return any("closed" in " ".join(each.cmdline()) for each in family) and family

    family = eventually(family_with_a_handler, ignoring=psutil.Error)
    up.supervisor.signal(ending)
    assert up.supervisor.popen.wait(60) == (0 if ending == signal.SIGINT else -ending)
    eventually(lambda: not alive(family), 20)

    gate.unlink()
    (up.data / "api.sqlite").unlink()
    for file in up.data.glob("api.sqlite-*"):
        file.unlink()
    up.start_all()
    assert up.connection | {"pids": None} == before[0] | {"pids": None}
    assert load.checked_outputs(up, done) == before[1]
    load.checked_outputs(up, held)
    assert up.http.get("/agenda?limit=51").json()["all"][1:] == before[2]


def test_no_log_holds_a_secret_or_a_stack_trace(up):
    logs = up.logs()
    assert up.token not in logs and up.connection["kafka"]["sasl.password"] not in logs
    assert "Traceback" not in logs
