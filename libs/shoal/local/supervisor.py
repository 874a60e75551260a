"""`shoal up`: starts the broker and the services, keeps them running, and stops them in order."""

import os
import signal
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import quote

import msgspec

from shoal.config import Config, ConfigError, load_config
from shoal.connection import data_folder
from shoal.local.broker import Broker
from shoal.local.children import Child, Lifeline, stop_together
from shoal.local.folder import DataFolder
from shoal.local.ports import LOOPBACK, PUBLIC, choose_ports
from shoal.local.services import SERVICES, command_for, environment_for
from shoal.local.training import train_once

BROKER = "kafka"
CONFIG_ERROR = 2
FAILED_STARTS = 3
REACH_SECONDS = 10
STOP_SECONDS = 8


class Supervisor:
    def __init__(self, file: Path | None, data: Path | None, port: int | None, kafka: str | None) -> None:
        self._file, config = file and str(file.resolve()), load_config(file)
        self._folder = DataFolder(data or config.data)
        self._folder.connection_file.unlink(missing_ok=True)
        identity = self._folder.read_identity()
        self._ports = identity.ports = choose_ports(port, _configured_ports(config), identity.ports)
        self._config, self._token = config, config.token or identity.token
        self._client = config.kafka.client | ({"bootstrap.servers": kafka} if kafka else {})
        self._broker: Broker | None = None
        if "bootstrap.servers" in self._client:
            self._check_broker()
        else:
            ports = self._ports["kafka"], self._ports["controller"]
            self._broker = Broker(self._folder.path / "kafka", *ports, identity.broker_password)
            self._client |= self._broker.client
        self._folder.save_identity(identity)
        self._children: dict[str, Child] = {}
        self._is_ready = False
        self._signals: list[int] = []

    def run(self) -> None:
        if self._broker:
            train_once()
        broker_command = self._broker and self._broker.prepare()
        signal.signal(signal.SIGINT, self._ask_to_stop)
        signal.signal(signal.SIGTERM, self._ask_to_stop)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal.SIGHUP, self._ask_to_stop)
        lifeline, logs = Lifeline(), self._folder.path / "logs"
        try:
            if broker_command:
                lock = [self._folder.lock]
                self._children[BROKER] = Child(BROKER, broker_command, os.environ, logs, lifeline, self._warn, lock)
            # The services load their code while the broker starts, and then wait for it.
            for name in SERVICES:
                environment = environment_for(self._settings_for(name))
                self._children[name] = Child(name, command_for(name), environment, logs, lifeline, self._warn)
            self._watch()
        finally:
            self._folder.connection_file.unlink(missing_ok=True)
            self._is_ready = False
            # The broker goes last, so that the services can checkpoint.
            for names in (SERVICES, [BROKER]):
                children = [self._children[name] for name in names if name in self._children]
                stop_together(children, STOP_SECONDS, lambda: len(self._signals) > 1)
            lifeline.close()

    def _ask_to_stop(self, number: int, _: object) -> None:
        self._signals.append(number)

    def _watch(self) -> None:
        starting = list(SERVICES)
        while not self._signals:
            for child in self._children.values():
                self._tend(child)
            while starting and _answers_ready(self._address(f"{starting[0]} health")):
                starting.pop(0)
            if not starting and not self._is_ready:
                self._is_ready = True
                self._write_connection()
                self._greet()
            time.sleep(0.05 if starting else 0.2)
        _say(
            "Stopping. Ctrl-C again stops at once, and loses no work."
            if signal.SIGINT in self._signals
            else "Stopping."
        )

    def _tend(self, child: Child) -> None:
        if child.has_just_died():
            if not self._is_ready and child.process.returncode == CONFIG_ERROR:
                raise ConfigError(f"{child.name}: {child.last_words}")
            if not self._is_ready and child.quick_deaths >= FAILED_STARTS:
                raise ConfigError(f"{child.name} does not start ({child.last_words}); see {child.log_file}")
            _say(f"{child.name} {child.how_it_ended}, and will be started again; see {child.log_file}")
        if child.restart_at is not None and child.restart_at <= time.monotonic():
            child.start()
            if self._is_ready:
                self._write_connection()

    def _warn(self, line: str) -> None:
        # Until then, waiting for the broker is no news, and an error is told once, as the reason for stopping.
        if self._is_ready:
            _say(line)

    def _check_broker(self) -> None:
        from shoal.kafka.cluster import Cluster

        Cluster(msgspec.structs.replace(self._config.kafka, client=self._client)).reach(REACH_SECONDS)

    def _settings_for(self, service: str) -> dict[str, object]:
        """The settings as they were read, so that a service that restarts does not see a half-edited file."""
        settings: dict[str, dict[str, object]] = msgspec.to_builtins(self._config, enc_hook=str)
        settings["kafka"]["client"] = self._client
        if self._broker:
            settings["kafka"]["same_machine"] = True
        for section in PUBLIC:
            settings[section]["port"] = self._ports[section]
        return {
            **settings,
            "data": self._folder.path,
            "folder": self._config.folder.resolve(),
            "token": self._token,
            "instance": self._config.instance or "local",
            "health_port": self._ports[f"{service} health"],
        }

    def _address(self, door: str) -> str:
        host = self._config.host
        return f"{LOOPBACK if host == '0.0.0.0' else host}:{self._ports[door]}"

    def _write_connection(self) -> None:
        self._folder.save_connection(
            {
                "api": f"http://{self._address('api')}",
                "oarfish": f"http://{self._address('oarfish')}",
                "hatchery": self._address("hatchery"),
                "token": self._token,
                "kafka": self._client,
                "prefix": self._config.kafka.prefix,
                "config": self._file,
                "health": {service: f"http://{self._address(f'{service} health')}" for service in SERVICES},
                "pids": {name: child.process.pid for name, child in self._children.items()},
            }
        )

    def _greet(self) -> None:
        api, folder = f"http://{self._address('api')}", self._folder.path
        is_found = data_folder().resolve() == folder
        rows = {
            "console": f"{api}/#token={quote(self._token, safe='')}",
            "api": api,
            "oarfish": f"http://{self._address('oarfish')}",
            "hatchery": self._address("hatchery"),
            "kafka": self._client["bootstrap.servers"],
            "data": folder if is_found else f"{folder} (set SHOAL_DATA to this for other commands)",
        }
        lines = "".join(f"\n  {name:<9} {value}" for name, value in rows.items())
        with suppress(OSError):
            print(f"Shoal is ready. Ctrl-C stops it.{lines}", flush=True)


def _configured_ports(config: Config) -> dict[str, int]:
    ports = {section: getattr(config, section).port for section in PUBLIC}
    return {section: port for section, port in ports.items() if port != getattr(Config(), section).port}


def _answers_ready(address: str) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(address, timeout=1)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    return False


def _say(line: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        print(line, file=sys.stderr, flush=True)
