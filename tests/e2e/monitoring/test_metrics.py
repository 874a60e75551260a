import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from shoal.local.services import SERVICES
from tests.support.names import fresh
from tests.support.tools import ROOT, debian_package
from tests.support.waiting import eventually

ALERTS, DASHBOARD = ROOT / "deploy/monitoring/alerts.yaml", ROOT / "deploy/monitoring/dashboard.json"


@pytest.fixture(scope="module")
def promtool():
    def unpacked():
        inside = debian_package("prometheus") / "usr/bin/promtool"  # later releases of Debian package it apart
        return inside if inside.exists() else debian_package("promtool") / "usr/bin/promtool"

    program = shutil.which("promtool") or unpacked()

    def run(*arguments, text=None):
        done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def scrape(shoal, service):
    return shoal.replica(service).health("/metrics").text


def value(shoal, service, name, /, **labels):
    samples = (sample for family in text_string_to_metric_families(scrape(shoal, service)) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def dashboard_queries():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]


def test_promtool_accepts_the_rules_and_they_fire_when_they_should(promtool):
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yaml"))


def test_promtool_accepts_the_dashboards_queries(promtool, tmp_path):
    rules = [{"record": f"panel{number}", "expr": query} for number, query in enumerate(dashboard_queries())]
    (file := tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", file)


@pytest.mark.parametrize("service", SERVICES)
def test_each_service_has_well_formed_metrics(shoal, promtool, service):
    promtool("check", "metrics", text=scrape(shoal, service))
    assert value(shoal, service, "shoal_ready", service=service) == 1


def test_the_rules_the_dashboard_and_the_manual_name_metrics_that_exist(shoal):
    shoal.http.get("/whoami")
    served = set()
    for service in SERVICES:
        for family in text_string_to_metric_families(scrape(shoal, service)):
            suffixes = {"counter": ["_total"], "histogram": ["", "_bucket", "_count"]}.get(family.type, [""])
            served |= {family.name + suffix for suffix in suffixes}
    rules = [rule["expr"] for group in YAML(typ="safe").load(ALERTS)["groups"] for rule in group["rules"]]
    queried = set(re.findall(r"\b(?:shoal|process)_\w+", " ".join([*rules, *dashboard_queries()])))
    documented = set(re.findall(r"`(shoal_\w+)", (ROOT / "docs/monitoring.md").read_text()))
    assert len(queried) > 15
    assert queried <= served
    assert documented == {name for name in served if re.fullmatch(r"shoal_\w+(?<!_bucket)(?<!_count)", name)}


def test_work_is_counted_without_a_label_that_a_customer_chose(shoal):
    name = fresh("chosen")
    counted = [
        ("pod-launcher", "shoal_attempts_total", {"end": "succeeded"}),
        ("pod-launcher", "shoal_attempts_total", {"end": "failed"}),
        ("agenda-api", "shoal_agendas_ended_total", {"state": "failed"}),
        ("agenda-api", "shoal_http_request_seconds_count", {"route": "POST /agenda", "status": "201"}),
        ("scheduler", "shoal_inbox_records_total", {}),
        ("scheduler", "shoal_operations_queued", {"cause": "unserved"}),
    ]

    def read():
        return [value(shoal, service, metric, **labels) for service, metric, labels in counted]

    before = read()
    fail = {"name": "b", "type": "fail", "params": {"dependsOn": "a", "maximumAttempts": 1}}
    assert shoal.run({"customerId": name, "operations": [{"name": "a", "type": "echo"}, fail]})["state"] == "failed"
    shoal.http.post("/agenda", json={"id": name, "customerId": name, "operations": [{"name": name, "type": name}]})
    eventually(lambda: all(now > then for now, then in zip(read(), before, strict=True)))
    eventually(lambda: value(shoal, "agenda-api", "shoal_read_model_up") == 1)
    eventually(lambda: value(shoal, "agenda-api", "shoal_agendas_open") >= 1)
    assert not [service for service in SERVICES if name in scrape(shoal, service)]
    shoal.http.post(f"/agenda/{name}/cancel").raise_for_status()


@pytest.mark.parametrize("port", ["api", "oarfish"])
def test_a_public_port_shows_metrics_only_to_the_operator(shoal, port):
    customers = shoal.new_token("*")["token"]
    replies = [shoal.client(token, shoal.connection[port]).get("/metrics") for token in (None, customers, "")]
    assert [reply.status_code for reply in replies] == [200, 403, 401]
    assert "shoal_ready{" in replies[0].text
