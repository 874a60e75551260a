"""Running Shoal for a test, a benchmark or a chaos run.

    with any_kafka() as kafka, Services(kafka, '[handlers.a]\\ncommand = ["true"]') as shoal:
        shoal.http.post("/agenda?wait=30", json=agenda)

`Services` starts each process itself, so a killed one stays dead. `Up` is a real `shoal up`, supervisor and all.
"""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
from functools import cached_property
from pathlib import Path

import httpx
import tomli_w

from shoal.config import load_config
from shoal.kafka.cluster import Cluster
from shoal.local.ports import free_ports
from shoal.local.services import SERVICES, command_for, environment_for
from tests.support.kafka import delete_topics, new_prefix
from tests.support.processes import Process
from tests.support.waiting import eventually

SHOAL = [sys.executable, "-m", "shoal"]
START_SECONDS = 150


def merged(*tables):
    result = {}
    for table in tables:
        for key, value in (tomllib.loads(table) if isinstance(table, str) else table).items():
            result[key] = merged(result.get(key, {}), value) if isinstance(value, dict) else value
    return result


class System:
    """`config` is TOML or a dict. `files` are written beside it, in `folder`."""

    running = []

    def __init__(self, kafka, config, files, environment):
        self.folder = Path(tempfile.mkdtemp(prefix="shoal-test-"))
        self.data, self.config_file = self.folder / "data", self.folder / "shoal.toml"
        self.kafka, self.environment = kafka, environment or {}
        self.settings = merged({"kafka": {"client": kafka, "prefix": new_prefix()}} if kafka else {}, config)
        self.config_file.write_text(tomli_w.dumps(self.settings))
        for name, text in (files or {}).items():
            (self.folder / name).write_text(text)
        self._clients = []

    def __enter__(self):
        System.running.append(self)
        try:
            self.start_all()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, kind, error, traceback):
        if isinstance(error, Exception):  # the logs are about to be deleted
            error.add_note(self.logs()[-6000:])
        self.close()

    def close(self):
        System.running.remove(self)
        for client in self._clients:
            client.close()
        self.stop_all()
        if self.kafka:
            delete_topics(self.kafka, self.settings["kafka"]["prefix"])
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def connection(self):
        return json.loads((self.data / "connection.json").read_text())

    @property
    def token(self):
        return self.connection["token"]

    def client(self, token=None, url=None):
        """An HTTP client for the API (or `url`), as the operator (or `token`; "" sends none)."""
        token = self.token if token is None else token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = httpx.Client(base_url=url or self.connection["api"], headers=headers, timeout=120, trust_env=False)
        self._clients.append(client)
        return client

    @cached_property
    def http(self):
        return self.client()

    @cached_property
    def oarfish(self):
        return self.client(url=self.connection["oarfish"])

    def new_token(self, *customer_ids, **grant):
        """The new entry, with its `id` and `token`."""
        reply = self.http.post("/token", json={"customerIds": customer_ids, **grant})
        assert reply.is_success, reply.text
        return reply.json()["all"][0]

    @cached_property
    def cluster(self):
        settings = {"kafka": {"client": self.connection["kafka"]}}
        return Cluster.connect(load_config(self.config_file, {"SHOAL_SETTINGS": json.dumps(settings)}).kafka)

    @property
    def cli_environment(self):
        """For a process that should find this system."""
        return os.environ | self.environment | {"SHOAL_DATA": str(self.data)}

    def cli(self, *arguments, **options):
        """Run `shoal ARGUMENTS` against this system."""
        defaults = {"env": self.cli_environment, "cwd": self.folder, "capture_output": True, "text": True}
        return subprocess.run([*SHOAL, *map(str, arguments)], **(defaults | {"timeout": 120} | options))

    def run(self, agenda, wait=90):
        """Submit an agenda, and give its progress once it has ended."""
        reply = self.http.post(f"/agenda?wait={wait}", json=agenda)
        assert reply.is_success, reply.text
        return reply.json()["progress"]


class Replica(Process):
    def __init__(self, system, service, number, settings):
        self.service, (self.port, self.health_port) = service, free_ports(2)
        name = f"{service}-{number}"
        own = {
            "data": system.data if number == 0 else system.data / name,
            "token": system.operator_token,
            "instance": f"replica-{number}",
            "health_port": self.health_port,
            **{section: {"port": self.port} for section in ("api", "oarfish", "hatchery")},
        }
        self.settings = merged(own, system.settings, settings)
        self.data = Path(self.settings["data"])
        self.data.mkdir(parents=True, exist_ok=True)
        self.address, self.url = f"127.0.0.1:{self.port}", f"http://127.0.0.1:{self.port}"
        self._system = system
        command = [*command_for(service), "--config", str(system.config_file)]
        super().__init__(command, system.folder / f"{name}.log", folder=system.folder)

    def start(self):
        self.environment = environment_for(self.settings) | self._system.environment
        return super().start()

    def health(self, path="/readyz"):
        return self._system.probe.get(f"http://127.0.0.1:{self.health_port}{path}")

    def wait_until_ready(self):
        def is_ready():
            self.insist_running()
            return self.health().is_success

        try:
            eventually(is_ready, START_SECONDS, ignoring=httpx.TransportError)
        except (TimeoutError, httpx.TransportError):
            raise TimeoutError(f"{self.service} did not become ready:\n{self.logs()[-4000:]}") from None


class Services(System):
    """Chosen services on a given broker: a list of names, or a dict of names and how many replicas.

    Each replica has an `instance` of its own (set `instance = ""` for none), and all but the first a data folder.
    """

    def __init__(self, kafka, config="", services=SERVICES, files=None, environment=None):
        super().__init__(kafka, config, files, environment)
        self.operator_token = self.settings.get("token") or secrets.token_urlsafe(24)
        self.probe = httpx.Client(timeout=10, trust_env=False, verify=False)
        self._clients.append(self.probe)
        self.data.mkdir(0o700)
        self.replicas = {service: [] for service in SERVICES}
        for service in services:
            for _ in range(services[service] if isinstance(services, dict) else 1):
                self._declare(service, {})

    def _declare(self, service, settings):
        replicas = self.replicas[service]
        replicas.append(Replica(self, service, len(replicas), settings))
        return replicas[-1]

    def _all(self):
        return [replica for replicas in self.replicas.values() for replica in replicas]

    def _write_connection(self):
        first = {service: replicas[0] for service, replicas in self.replicas.items() if replicas}
        address = {service: first[service].address if service in first else "127.0.0.1:0" for service in SERVICES}
        connection = {
            "api": f"http://{address['agenda-api']}",
            "oarfish": f"http://{address['oarfish']}",
            "hatchery": address["hatchery"],
            "token": self.operator_token,
            "kafka": self.kafka,
            "prefix": self.settings["kafka"]["prefix"],
            "pids": {service: replica.pid for service, replica in first.items() if replica.popen},
        }
        (self.data / "connection.json").write_text(json.dumps(connection))

    def _start(self, replicas, wait=True):
        for replica in replicas:
            replica.start()
        self._write_connection()
        for replica in replicas if wait else ():
            replica.wait_until_ready()

    def start_all(self):
        self._start([replica for replica in self._all() if not replica.running])

    def stop_all(self):
        for replica in self._all():
            if replica.running:
                replica.signal(signal.SIGTERM)
        for replica in self._all():
            replica.stop()

    def replica(self, service, number=0):
        return self.replicas[service][number]

    def add(self, service, config="", wait=True):
        """Start one more replica, with `config` over the system's."""
        self._start([replica := self._declare(service, config)], wait)
        return replica

    def kill(self, service, number=0):
        self.replica(service, number).kill()

    def stop(self, service, number=0):
        return self.replica(service, number).stop()

    def start(self, service, number=0, wait=True):
        self._start([self.replica(service, number)], wait)

    def restart(self, service, number=0):
        """kill -9, start, and wait until it is ready."""
        self.kill(service, number)
        self.start(service, number)

    def logs(self, service=None):
        return "".join(
            replica.logs() for replica in self._all() if replica.popen and service in (None, replica.service)
        )


class Up(System):
    """A real `shoal up`: on the given broker, or with `kafka=None` on one of its own."""

    def __init__(self, kafka=None, config="", files=None, environment=None, shoal=SHOAL):
        super().__init__(kafka, config, files, environment)
        command = [*shoal, "up", "--data", str(self.data), "--config", str(self.config_file), "--port", "0"]
        command += ["--kafka", kafka["bootstrap.servers"]] if kafka else []
        self.supervisor = Process(command, self.folder / "up.log", os.environ | self.environment, self.folder)

    def start_all(self):
        (self.data / "connection.json").unlink(missing_ok=True)
        self.supervisor.start()

        def is_ready():
            self.supervisor.insist_running()
            return (self.data / "connection.json").exists()

        eventually(is_ready, START_SECONDS, every=0.02)

    def stop_all(self):
        return self.supervisor.stop(40)

    def kill(self, name):
        """kill -9 a service, or "kafka", and return once the supervisor has started another."""
        os.kill(pid := self.connection["pids"][name], signal.SIGKILL)
        eventually(lambda: self.connection["pids"].get(name, pid) != pid)

    def logs(self, name=None):
        return "".join(file.read_text(errors="replace") for file in sorted(self.data.glob(f"logs/{name or '*'}.log")))
