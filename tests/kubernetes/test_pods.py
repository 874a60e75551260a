"""Handlers as pods, through the whole system, on a real API server."""

import json
import random
import zlib
from collections import Counter

import pytest

from tests.kubernetes.containers import BUSYBOX, PYTHON
from tests.kubernetes.installation import Namespace, claim, shoal_in
from tests.kubernetes.relay import Relay
from tests.support.submitted import PATIENCE, submit
from tests.support.waiting import eventually

RUN_CODE = """
import json, os, time
payload = json.load(open(os.environ["SHOAL_PAYLOAD_FILE"]))
attempt = int(os.environ["SHOAL_ATTEMPT"])
def result(value): print("shoal:result", json.dumps(value))
def gate():
    print("shoal:progress 50 at the gate")
    while not os.path.exists("/shared/" + os.environ["SHOAL_AGENDA_ID"]): time.sleep(0.1)
exec(payload["code"])
"""
COUNT_RUNS = """
echo run >> "$SHOAL_WORKSPACE/$SHOAL_OPERATION"
echo shoal:progress 50 at the gate
until [ -e "/shared/$SHOAL_AGENDA_ID" ]; do sleep 1; done
echo "shoal:result {\\"runs\\": $(wc -l < "$SHOAL_WORKSPACE/$SHOAL_OPERATION")}"
"""
POP_HANDLER = """
import base64, itertools, json, os, ssl, time, urllib.request, zlib
env, account = os.environ, "/var/run/secrets/kubernetes.io/serviceaccount/"
if env["POP_PAYLOAD_TYPE"] == "envVar":
    payload = json.loads(env["PAYLOAD"])
else:
    parts = itertools.takewhile(bool, (env.get(f"POP_COMPRESSED_PAYLOAD_{n}") for n in itertools.count()))
    payload = json.loads(zlib.decompress(base64.b64decode("".join(parts))))
def report(state, message, result=None, **more):
    progress = {"processingState": state, "processingStateMessage": message, "operation": None, **more}
    annotations = {"pop.report.progress": json.dumps(progress), "pop.report.payload": result and json.dumps(result)}
    url = "https://%s:%s/api/v1/namespaces/%s/pods/%s" % (
        env["KUBERNETES_SERVICE_HOST"], env["KUBERNETES_SERVICE_PORT"], open(account + "namespace").read(),
        env["MY_POD_NAME"])
    headers = {"Authorization": "Bearer " + open(account + "token").read(),
               "Content-Type": "application/merge-patch+json"}
    body = json.dumps({"metadata": {"annotations": annotations}}).encode()
    urllib.request.urlopen(urllib.request.Request(url, body, headers, method="PATCH"),
                           context=ssl.create_default_context(cafile=account + "ca.crt"))
exec(payload["code"])
"""
SHARED = [{"path": "/shared", "source": claim("shared")}]
CODE = {"image": PYTHON, "command": ["python", "-c", RUN_CODE], "volumes": SHARED, "no_retry_exit_codes": [65]}
SIDECAR = {"name": "proxy", "image": BUSYBOX, "command": ["sleep", "3600"]}
CONFIG = {
    "launcher": {
        "kubernetes": {
            "start_grace_seconds": 3,
            "lost_node_seconds": 2,
            "orphan_seconds": 8,
            "pod": {"spec": {"terminationGracePeriodSeconds": 1}},
        }
    },
    "handlers": {
        "code": CODE | {"environment": {"PRICE": "$$5 $(HOME)"}},
        "sized": CODE
        | {
            "resources": {"cpu": 0.1, "memory": "64Mi", "maximum_memory": "128Mi"},
            "profiles": {"gpu": {"gpu": 1, "nodes": {"pool": "absent"}}},
            "schedule_timeout_seconds": 600,
        },
        "nowhere": CODE | {"resources": {"nodes": {"pool": "absent"}}, "schedule_timeout_seconds": 4},
        "counted": {"image": BUSYBOX, "command": ["sh", "-c", COUNT_RUNS], "volumes": SHARED},
        "sidecar": CODE | {"pod": {"spec": {"containers": [SIDECAR]}}},
        "by-hand": CODE | {"pod": {"spec": {"schedulerName": "the-test"}}},
        "no-image": {"image": "shoal/no-such-image:1"},
        "bad-name": {"image": "Not/An-Image!"},
        "as-root": CODE | {"pod": {"spec": {"securityContext": {"runAsNonRoot": False, "runAsUser": 0}}}},
        "misspelt": CODE | {"pod": {"spec": {"nodeSelecter": {"a": "b"}}}},
        "pop": {"image": PYTHON, "command": ["python", "-u", "-c", POP_HANDLER], "volumes": SHARED, "pop": {}},
        "pop-quiet": {"image": PYTHON, "command": ["python", "-u", "-c", POP_HANDLER], "pop": {"silence_seconds": 2}},
    },
}


@pytest.fixture(scope="module")
def namespace(kube):
    with Namespace(kube) as made:
        yield made


@pytest.fixture(scope="module")
def relay(kube):
    with Relay(kube) as started:
        yield started


@pytest.fixture(scope="module")
def shoal(namespace, kafka, relay):
    with shoal_in(namespace, kafka, CONFIG, relay) as system:
        yield system


@pytest.fixture(autouse=True)
def nothing_is_left_behind(namespace, shoal, relay):
    yield
    relay.blind = False
    eventually(lambda: not namespace.pods(), PATIENCE, 0.2)
    assert not [call for call in relay.calls if b"cannot " in call.text and call.status == 403]
    assert "Traceback" not in shoal.logs("pod-launcher")


def code(shoal, text, kind="code", data=None, **params):
    return submit(shoal, kind, {"code": text, "data": data}, **params)


def open_gates(shoal, *agendas):
    code(
        shoal, "for name in payload['data']: open('/shared/' + name, 'w')", data=[each.id for each in agendas]
    ).output()


def pod_of(namespace, agenda, but=None):
    def others():
        return [pod for pod in namespace.pods(agenda.progress_id) if not but or pod["metadata"]["name"] != but]

    (pod,) = eventually(others, PATIENCE, 0.1)
    return pod


def name_of(namespace, agenda, but=None):
    return pod_of(namespace, agenda, but)["metadata"]["name"]


def test_progress_and_logs_are_live_and_no_secret_is_in_the_pod_spec(shoal, namespace):
    (shoal.data / "secrets/acme").mkdir(parents=True, exist_ok=True)
    (shoal.data / "secrets/acme/KEY").write_text("named-secret\n")
    text = "print('using', *payload['data'].values()); gate(); result([len(each) for each in payload['data'].values()])"
    agenda = code(shoal, text, data={"password": "open-sesame", "other": "@<secret.KEY>"})

    agenda.says("at the gate")
    assert eventually(agenda.log) == ["using *** ***"]
    pod = pod_of(namespace, agenda)
    assert "open-sesame" not in json.dumps(pod) and "named-secret" not in json.dumps(pod)
    assert not any("kube-api-access" in volume["name"] for volume in pod["spec"]["volumes"])
    assert len(namespace.call("GET", "secrets")["items"]) == 1
    open_gates(shoal, agenda)

    assert agenda.output() == [len("open-sesame"), len("named-secret")]
    eventually(lambda: not namespace.call("GET", "secrets")["items"], PATIENCE, 0.2)


def test_dollars_arrive_unchanged(shoal):
    data = "$(HOME) $$ $(SHOAL_ATTEMPT) $$(PRICE)"
    text = "result([payload['data'], os.environ['PRICE'], '$$'.count('$'), os.environ['SHOAL_OPERATION']])"
    operation = {"name": "$(PRICE)$$", "type": "code", "payload": {"code": text, "data": data}}
    progress = shoal.run({"customerId": "acme", "operations": [operation]})

    assert json.loads(progress["operationProgress"][0]["resultPayload"]) == [data, "$$5 $(HOME)", 2, "$(PRICE)$$"]


def test_a_payload_and_a_result_of_4_mib_cross_whole(shoal):
    data = "".join(f"{number:07}é" for number in range((4 << 20) // 9 - 20))
    echo = "print('shoal:result', json.dumps(payload['data'], ensure_ascii=False))"

    assert code(shoal, echo, data=data).output() == data


def test_a_pod_costs_at_most_five_calls(shoal, namespace, relay):
    before = len(relay.calls)
    submit(shoal, "code", {"code": "time.sleep(0.3)"}, count=4).outputs()
    eventually(lambda: not namespace.pods(), PATIENCE, 0.2)

    calls = [call for call in relay.calls[before:] if not (call.method == "GET" and call.path.endswith("/pods"))]
    assert 4 * 3 <= len(calls) <= 4 * 5, calls


def test_a_workspace_is_the_agendas_own(shoal):
    write = {"code": "open('/workspace/note', 'w').write('hello')"}
    read = {"code": "result(os.listdir(os.environ['SHOAL_WORKSPACE']))"}
    operations = [
        {"name": "write", "type": "code", "payload": write},
        {"name": "read", "type": "code", "payload": read, "params": {"dependsOn": "write"}},
    ]
    progress = shoal.run({"customerId": "acme", "operations": operations})

    assert progress["operationProgress"][1]["resultPayload"] == '["note"]'
    assert submit(shoal, "code", read).output() == []


def test_a_failure_has_its_exit_code_and_last_lines(shoal):
    (attempt,) = code(shoal, "print('bad input'); exit(65)", maximumAttempts=3).failures()

    assert (attempt.error, attempt.log_tail) == ("the handler exited with code 65", "bad input")


def test_a_sidecar_that_never_exits_holds_nothing_up(shoal):
    assert code(shoal, "result('done')", "sidecar").output() == "done"


def test_cancelling_and_timing_out_stop_the_pod(shoal):
    cancelled, timed_out = code(shoal, "gate()"), code(shoal, "gate()", timeoutSeconds=1)
    cancelled.says("at the gate")
    shoal.http.post(f"/agenda/{cancelled.id}/cancel").raise_for_status()

    assert cancelled.end()["processingStateMessage"] == "cancelled"
    assert [attempt.end for attempt in timed_out.failures()] == ["timed out"]


def test_an_image_that_does_not_exist_shows_its_error_and_then_fails(shoal):
    agenda = submit(shoal, "no-image")

    assert "no-such-image" in agenda.says("ErrImagePull")
    (attempt,) = agenda.failures()
    assert attempt.end == "failed" and "ErrImagePull" in attempt.error


@pytest.mark.parametrize(
    ("kind", "params", "cause"),
    [
        ("bad-name", {}, "InvalidImageName"),
        ("as-root", {}, "violates PodSecurity"),
        ("misspelt", {}, "nodeSelecter"),
        ("sized", {"profile": "gpus"}, "no profile 'gpus'; did you mean 'gpu'?"),
    ],
)
def test_what_can_never_run_fails_at_once(shoal, kind, params, cause):
    (attempt,) = submit(shoal, kind, maximumAttempts=3, **params).failures()

    assert cause in attempt.error


def test_a_profile_sizes_and_places_the_pod(shoal, namespace):
    agenda = code(shoal, "", "sized", profile="gpu")

    agenda.says("no node can take its pod")
    spec = pod_of(namespace, agenda)["spec"]
    assert spec["nodeSelector"] == {"pool": "absent"}
    assert spec["containers"][0]["resources"]["limits"] == {"memory": "64Mi", "nvidia.com/gpu": "1"}
    shoal.http.post(f"/agenda/{agenda.id}/cancel").raise_for_status()


def test_a_pod_that_no_node_takes_times_out(shoal):
    (attempt,) = code(shoal, "", "nowhere").failures()

    assert attempt.error.startswith("it did not start in 4 seconds: no node can take its pod")


def test_a_memory_kill_and_then_an_eviction(shoal, namespace):
    text = "held = b'x' * (80 << 20); time.sleep(1); attempt == 3 or gate(); result(attempt)"
    agenda = code(shoal, text, "sized")

    agenda.says("at the gate")
    second = eventually(
        lambda: [pod for pod in namespace.pods(agenda.progress_id) if pod["status"]["phase"] == "Running"]
    )[0]
    name = second["metadata"]["name"]
    assert second["spec"]["containers"][0]["resources"]["limits"] == {"memory": "128Mi"}
    namespace.call(
        "POST", f"pods/{name}/eviction", {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    )

    assert agenda.output() == 3  # which it can only be with the larger memory, and maximumAttempts is 1
    killed, evicted = agenda.failures()
    assert killed.error == "the handler ran out of memory at 64Mi; next it gets 128Mi"
    assert evicted.end == "lost" and "EvictionByEvictionAPI" in evicted.error


def test_memory_grows_no_further_than_its_cap(shoal):
    *_, last = code(shoal, "held = b'x' * (200 << 20); gate()", "sized").failures()

    assert (last.attempt, last.end) == (2, "failed") and "at 128Mi, its cap" in last.error


def test_a_lost_node_with_its_pod_stuck_terminating_and_a_late_result(shoal, namespace, kube):
    def bind(name, node):
        namespace.call("POST", f"pods/{name}/binding", {"metadata": {"name": name}, "target": {"name": node}})

    def report(name, phase, state):
        handler = {"name": "handler", "image": PYTHON, "imageID": "", "ready": False, "restartCount": 0, "state": state}
        namespace.call("PATCH", f"pods/{name}/status", {"status": {"phase": phase, "containerStatuses": [handler]}})

    real_nodes = [node["metadata"]["name"] for node in kube.call("GET", "/api/v1/nodes")["items"]]
    agenda = code(shoal, "gate(); result(attempt)", "by-hand")
    first = name_of(namespace, agenda)
    kube.create(
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": namespace.name}, "spec": {"unschedulable": True}}
    )
    try:
        bind(first, namespace.name)
        report(first, "Running", {"running": {}})
        eventually(lambda: agenda.operation()["processingState"] == "EXECUTING", PATIENCE)
        # The finalizer keeps the pod there for the node to report on when it comes back.
        namespace.call("PATCH", f"pods/{first}", {"metadata": {"finalizers": ["shoal.test/late"]}})
        namespace.call("DELETE", f"pods/{first}")

        bind(name_of(namespace, agenda, but=first), real_nodes[-1])
        agenda.says("at the gate")
        report(first, "Succeeded", {"terminated": {"exitCode": 0, "reason": "Completed"}})
        open_gates(shoal, agenda)

        assert agenda.output() == 2
        (lost,) = agenda.failures()
        assert lost.end == "lost" and f"its node, {namespace.name}, stopped answering" in lost.error
    finally:
        namespace.call("PATCH", f"pods/{first}", {"metadata": {"finalizers": None}})
        kube.call("DELETE", f"/api/v1/nodes/{namespace.name}")


@pytest.mark.parametrize("expires", [False, True], ids=["the watch resumes", "the watch has expired"])
def test_pods_that_go_or_end_while_the_watch_is_down(shoal, namespace, relay, expires):
    deleted = code(shoal, "attempt == 2 or gate(); result(attempt)")
    ending = code(shoal, "print('before'); gate(); print('after'); result('ended')")
    for agenda in (deleted, ending):
        agenda.says("at the gate")
    opener = code(shoal, "gate(); open('/shared/' + payload['data'], 'w')", data=ending.id)
    opener.says("at the gate")

    before, relay.blind = len(relay.calls), True
    relay.cut()
    namespace.call("DELETE", f"pods/{name_of(namespace, deleted)}", gracePeriodSeconds=0)
    unseen = code(shoal, "open('/shared/' + payload['data'], 'w')", data=opener.id)
    eventually(lambda: pod_of(namespace, ending)["status"]["phase"] == "Succeeded", PATIENCE, 0.2)
    assert ending.operation()["processingState"] == "EXECUTING"
    relay.expire_next_watch = expires
    relay.blind = False

    assert (deleted.output(), ending.output(), unseen.output()) == (2, "ended", {})
    assert [(attempt.end, attempt.error) for attempt in deleted.failures()] == [("lost", "its pod was deleted")]
    assert ending.log() == ["before", "after"]
    assert any(b'"reason":"Expired"' in call.text for call in relay.calls[before:]) == expires


def test_bookmarks_and_comparisons_leave_a_running_pod_alone(shoal, namespace, relay):
    agenda = code(shoal, "gate(); result(attempt)")
    agenda.says("at the gate")
    shoal.stop("pod-launcher")
    eager = shoal.add("pod-launcher", {"launcher": {"kubernetes": {"compare_seconds": 4}}})
    try:
        before, name, bookmarks = len(relay.calls), name_of(namespace, agenda), relay.bookmarks

        def has_seen_both():
            # A bookmark comes only after an event.
            namespace.call("PATCH", f"pods/{name}", {"metadata": {"annotations": {"poke": str(random.random())}}})
            lists = sum(b'"kind":"PodList"' in call.text for call in relay.calls[before:])
            return lists >= 2 and relay.bookmarks > bookmarks

        eventually(has_seen_both, 60, 0.5)
        open_gates(shoal, agenda)
        assert agenda.output() == 1
    finally:
        eager.stop()
        shoal.start("pod-launcher")


def test_20_agendas_in_a_quota_for_5_pods(shoal, namespace):
    namespace.create("ResourceQuota", "five", spec={"hard": {"pods": "0"}})  # until all 20 are seen to wait
    try:
        eventually(lambda: namespace.call("GET", "resourcequotas/five")["status"]["used"], PATIENCE, ignoring=KeyError)
        agendas = [code(shoal, "time.sleep(1); result(attempt)") for _ in range(20)]

        assert all("exceeded quota: five" in agenda.says("waiting for room") for agenda in agendas)
        namespace.call("PATCH", "resourcequotas/five", {"spec": {"hard": {"pods": "5"}}})
        assert [agenda.output() for agenda in agendas] == [1] * 20
    finally:
        namespace.call("DELETE", "resourcequotas/five")


def test_a_launcher_killed_with_50_pods_running_runs_each_handler_once(shoal, namespace):
    agenda = submit(shoal, "counted", count=50)

    def all_are_at_the_gate():
        return Counter(each.get("processingStateMessage") for each in agenda.progress()["operationProgress"]) == {
            "at the gate": 50
        }

    eventually(all_are_at_the_gate, PATIENCE, 0.5)
    shoal.restart("pod-launcher")
    open_gates(shoal, agenda)

    assert agenda.outputs() == [{"runs": 1}] * 50
    assert agenda.progress()["attemptsCompleted"] == 1


def test_a_second_launcher_adopts_the_pods_of_one_that_drains(shoal, namespace):
    agenda = submit(shoal, "counted")
    agenda.says("at the gate")
    owner = pod_of(namespace, agenda)["metadata"]["annotations"]["shoal/runner"]
    second = shoal.add("pod-launcher")

    assert shoal.stop("pod-launcher") == 0
    eventually(lambda: pod_of(namespace, agenda)["metadata"]["annotations"]["shoal/runner"] != owner, PATIENCE)
    open_gates(shoal, agenda)
    assert agenda.output() == {"runs": 1}
    shoal.start("pod-launcher")
    second.stop()


def test_an_orphan_is_swept_and_a_strangers_pod_is_not(shoal, namespace):
    agenda = code(shoal, "gate()")
    agenda.says("at the gate")
    model = pod_of(namespace, agenda)
    spec = model["spec"] | {
        "containers": [SIDECAR | {"securityContext": model["spec"]["containers"][0]["securityContext"]}],
        "volumes": [],
    }
    for name, installation in (("orphan", shoal.cluster.layout.id), ("stranger", "another")):
        metadata = {
            "name": name,
            "labels": {"shoal/installation": installation},
            "annotations": {"shoal/runner": "gone"},
        }
        namespace.create("Pod", name, metadata=metadata, spec=spec)

    eventually(lambda: len(namespace.pods()) == 2, PATIENCE, 0.5)
    assert {pod["metadata"]["name"] for pod in namespace.pods()} == {model["metadata"]["name"], "stranger"}
    namespace.call("DELETE", "pods/stranger")
    open_gates(shoal, agenda)


@pytest.mark.parametrize("size", [10, 400_000], ids=["envVar", "compressedEnvVar"])
def test_a_pop_handler_runs_unchanged(shoal, namespace, size):
    data = "$(HOME)$$" + random.Random(size).randbytes(size).hex()
    text = """
report("EXECUTING", "halfway", percentComplete=50)
while not os.path.exists("/shared/" + env["AGENDA_ID"]): time.sleep(0.1)
names = "POP_PAYLOAD_TYPE", "CUSTOMER_ID", "OPERATION_NAME", "LOG_LEVEL"
report("COMPLETE", "succeeded", [zlib.crc32(payload["data"].encode()), *map(env.get, names)])
"""
    agenda = code(shoal, text, "pop", data)

    agenda.says("halfway")
    assert data[9:29] not in json.dumps(pod_of(namespace, agenda))
    open_gates(shoal, agenda)
    mode = "envVar" if size == 10 else "compressedEnvVar"
    assert agenda.output() == [zlib.crc32(data.encode()), mode, "acme", "op0", "INFO"]


def test_a_pop_handler_that_failed_resumes_from_its_last_progress(shoal):
    text = """
if "LAST_PROGRESS" in env: report("COMPLETE", "succeeded", json.loads(env["LAST_PROGRESS"])["params"])
else: report("COMPLETE", "failed", params={"JobId": "j7"}, diagnosticEvents=[{"message": "no disk"}])
"""
    agenda = code(shoal, text, "pop", maximumAttempts=2)

    assert agenda.output() == {"JobId": "j7"}
    assert [attempt.error for attempt in agenda.failures()] == ["the handler reported 'failed': no disk"]


def test_a_pop_handler_must_report_and_must_not_fall_silent(shoal):
    mute = code(shoal, "print('shoal:result 1')", "pop")
    silent = code(shoal, "print('started'); time.sleep(600)", "pop-quiet")
    done = code(shoal, "report('COMPLETE', 'succeeded', [1]); print('HandlerComplete'); time.sleep(600)", "pop-quiet")

    assert mute.failures()[0].error == "the handler ended without reporting COMPLETE"
    assert "logged nothing for 2 seconds" in silent.failures()[0].error
    assert done.output() == [1]
