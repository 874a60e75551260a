"""Workers that come, go, die and lose their hatchery."""

import signal

from tests.support.waiting import eventually

INC = {"customerId": "acme", "operations": [{"name": "a", "type": "inc", "payload": {"n": 1}}]}


def test_a_type_waits_for_its_worker_and_holds_up_no_other(scene, client):
    waiting = scene.submit("inc", {"n": 6})
    assert client.run(INC, 90) == {"a": {"n": 2}}
    assert "nothing serves" in client.operation(waiting, "job0").reason
    scene.worker(replica=1)
    assert scene.finish(waiting)[0].output == {"n": 7}


def test_slow_work_spreads_over_replicas_and_moves_when_a_worker_dies(scene, client):
    doomed = scene.worker("--concurrency", 2)
    client.wait(scene.submit("inc", {"n": "@<item>"}, forEach=list(range(300))), 90)  # it earns a wide window
    agenda = scene.hold(3)
    scene.until("began", doomed, doomed)
    survivor = scene.worker(replica=1)
    scene.until("began", doomed, doomed, survivor)
    doomed.kill()
    scene.until("began", doomed, doomed, survivor, survivor, survivor)
    operations = scene.finish(agenda)
    assert [operation.output for operation in operations] == [survivor.pid] * 3
    assert sorted(operation.attempt_count for operation in operations) == [1, 2, 2]


def test_a_frozen_workers_attempt_runs_elsewhere(scene):
    frozen = scene.worker()
    agenda = scene.hold(maximumAttempts=1)
    scene.until("began", frozen)
    frozen.signal(signal.SIGSTOP)
    other = scene.worker()
    scene.until("began", frozen, other)
    assert scene.finish(agenda)[0].output == other.pid


def test_progress_and_logs_show_while_it_runs_and_cancel_and_time_out_stop_it(scene, client):
    worker = scene.worker()
    agenda = scene.hold()
    eventually(lambda: client.operation(agenda, "job0").percent_complete == 40)
    assert client.operation(agenda, "job0").state == "running"
    eventually(lambda: [line.text for line in client.logs(agenda)] == ["first line", "second line"])
    client.cancel(agenda)
    scene.until("ended", worker)
    assert client.wait(agenda, 90).state == "cancelled"

    assert client.wait(scene.hold(timeoutSeconds=0.1, maximumAttempts=1), 90).state == "failed"
    scene.until("ended", worker, worker)


def test_sigterm_finishes_what_runs_and_takes_no_more(scene):
    leaving = scene.worker()
    running = scene.hold()
    scene.until("began", leaving)
    leaving.signal(signal.SIGTERM)
    eventually(lambda: "finishing 1 running" in leaving.logs())
    later = scene.hold()
    (operation,) = scene.finish(running)
    assert (operation.output, operation.attempt_count) == (leaving.pid, 1)
    assert leaving.popen.wait(60) == 0
    successor = scene.worker()
    assert scene.finish(later)[0].output == successor.pid


def test_a_second_signal_stops_limited_work_and_frees_its_slot(scene, client):
    client.catalog.set_limit(scene.prefix + "hold", 1)
    leaving = scene.worker()
    agenda = scene.hold(maximumAttempts=1)
    scene.until("began", leaving)
    successor = scene.worker()
    leaving.signal(signal.SIGTERM)
    eventually(lambda: "finishing 1 running" in leaving.logs())
    leaving.signal(signal.SIGINT)
    scene.until("began", leaving, successor)
    assert scene.pids("ended") == [leaving.pid]
    assert leaving.popen.wait(60) == 0
    assert scene.finish(agenda)[0].output == successor.pid


def test_a_worker_reconnects_and_carries_on_with_its_work(scene, system):
    worker = scene.worker(replica=1)
    agenda = scene.hold()
    scene.until("began", worker)
    system.restart("hatchery", 1)
    assert scene.finish(agenda)[0].attempt_count == 1
    assert scene.pids("began") == [worker.pid]
    assert scene.finish(scene.submit("inc", {"n": 1}))[0].output == {"n": 2}
