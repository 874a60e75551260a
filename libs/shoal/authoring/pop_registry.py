"""POP's registry.json as Shoal's handlers."""

import re
from collections.abc import Iterator
from types import GenericAlias
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from shoal.domain.built_ins import BUILT_IN_TYPES
from shoal.domain.problems import Refusal, child_path, from_validation
from shoal.domain.values import Json, plain_text

Shape = TypeVar("Shape")

BASE = "basePodConfig"
_QUANTITY = re.compile(r"\d+(\.\d+)?([mkMGTP]|[KMGTP]i)?")
_NO_EFFECT = "POP ignores it too"
_NOT_CARRIED = {
    "namePrefix": "pods are named after their attempt; it is kept as the label `app`",
    "reapCompletedPods": "a pod is always removed, once its result and its log are in Kafka",
    "endOfLogIdentifier": "the log is always read to its end",
    "podRetryCount": _NO_EFFECT,
    "retryDelayMilliSecs": _NO_EFFECT,
    "enableOutputScraping": _NO_EFFECT,
    "logLineExpectation": _NO_EFFECT,
    "logback": _NO_EFFECT,
}


class _Part(Struct, rename="camel"):
    pass


class _KeyPath(_Part):
    key: str
    path: str


class _ConfigMap(_Part):
    config_map_name: str = ""
    volume_name: str = ""
    volume_mount_path: str = "/app/config"
    map_key_paths: list[_KeyPath] = msgspec.field(
        default_factory=lambda: [_KeyPath(f"{name}-properties", f"{name}.properties") for name in ("external", "env")]
    )


class _Nfs(_Part):
    nfs_server: str
    nfs_server_path: str
    nfs_mount_paths: list[str] = []
    nfs_read_only: bool = False


class _AliveCheck(_Part):
    alive_check_linking: bool = False
    alive_check_host: str = "localhost"
    alive_port: int = 80
    alive_path: str = ""
    alive_check_interval: int = 2
    alive_check_failure_threshold: int = 10


class _PodConfig(_Part):
    image_name: str = ""
    name_prefix: str = ""
    arguments: list[str] = []
    env_vars: dict[str, str | int | float | bool] = {}
    labels: dict[str, str] = {}
    cpu_min_request_count: str | float = "1.0"
    cpu_max_request_count: str | float = "1.0"
    memory_request_count: str | int = ""
    pod_scheduled_timeout_ms: int = 300_000
    pod_stdout_timeout: int = 120_000
    service_account_name: str = ""
    pull_always: bool = False
    docker_privileged: bool = False
    default_empty_dir_logging: bool = False
    config_map_settings: list[_ConfigMap] = []
    config_map_details: _ConfigMap = msgspec.field(default_factory=_ConfigMap)
    nfs_settings: list[_Nfs] = []
    use_tainted_nodes: bool = False
    tainted_node_selector: str = ""
    tainted_node_toleration: str = ""
    alive_check_details: _AliveCheck = msgspec.field(default_factory=_AliveCheck)


class _Entry(_Part):
    config_map_name: str = ""
    pod_config: dict[str, Json] = {}


class Conversion(NamedTuple):
    handlers: dict[str, Json]
    """The config's `handlers` table."""
    notes: list[str]
    """What was not carried over, each led by its JSON path."""


def convert_registry(registry: Json) -> Conversion:
    """Raises Refusal."""
    entries = _read(_without_nulls(registry), dict[str, dict[str, Json]], "$")
    base, handlers = entries.pop(BASE, {}), {}
    _read(base, _PodConfig, f"$.{BASE}")
    notes = list(_left_out(base, f"$.{BASE}"))
    for kind, given in entries.items():
        path = child_path("$", kind)
        entry = _read(given, _Entry, path)
        config = _read(base | entry.pod_config, _PodConfig, f"{path}.podConfig")
        if kind in BUILT_IN_TYPES or not config.image_name:
            notes.append(f"{path}: {'Shoal has this type built in' if config.image_name else 'it has no imageName'}")
            continue
        handlers[kind] = _pruned(_handler(config, entry.config_map_name))
        notes += _unknown(given, _Entry, path)
        notes += _left_out(entry.pod_config, f"{path}.podConfig")
        if kind == "executor":
            notes.append(f"{path}: it is converted, but Shoal's scheduler does the executor's work; you can remove it")
        for name, config_map in _config_maps(config, entry.config_map_name):
            if not name:
                notes.append(
                    f"{path}: nothing is mounted at {config_map.volume_mount_path}, for want of a configMapName"
                )
    return Conversion(handlers, notes)


def _handler(config: _PodConfig, config_map_name: str) -> Json:
    variables = {name: plain_text(value) for name, value in config.env_vars.items()}
    # Kubernetes expands $(NAME) in POP's values. Shoal leaves that to a template's alone.
    expands = any("$" in text for text in (*config.arguments, *variables.values()))
    container = {
        "name": "handler",
        "args": config.arguments if expands else None,
        "env": [{"name": name, "value": value} for name, value in variables.items()] if expands else None,
        "imagePullPolicy": "Always" if config.pull_always else None,
        # POP asks for memory and sets no limit, where `resources.memory` would set both.
        "resources": {"requests": {"memory": _memory(config.memory_request_count)}},
        "securityContext": {"privileged": True, "allowPrivilegeEscalation": True} if config.docker_privileged else None,
        "livenessProbe": _probe(config.alive_check_details),
    }
    spec = {
        "serviceAccountName": config.service_account_name or None,
        "containers": [container] if len(_pruned(container)) > 1 else None,
        **(_dedicated_nodes(config) if config.use_tainted_nodes else {}),
    }
    return {
        "image": config.image_name,
        "arguments": None if expands else config.arguments,
        "environment": None if expands else variables,
        "schedule_timeout_seconds": config.pod_scheduled_timeout_ms / 1000,
        "resources": {
            "cpu": _quantity(config.cpu_min_request_count),
            "cpu_limit": _quantity(config.cpu_max_request_count),
        },
        "pop": {"silence_seconds": max(0, config.pod_stdout_timeout) / 1000},
        "volumes": list(_volumes(config, config_map_name)),
        "pod": {"metadata": {"labels": {"app": config.name_prefix or None} | config.labels}, "spec": spec},
    }


def _config_maps(config: _PodConfig, first_name: str) -> Iterator[tuple[str, _ConfigMap]]:
    for index, each in enumerate(config.config_map_settings or [config.config_map_details]):
        yield (first_name if index == 0 else "") or each.config_map_name, each


def _volumes(config: _PodConfig, first_name: str) -> Iterator[Json]:
    for name, each in _config_maps(config, first_name):
        if name:
            source = {"name": name, "items": msgspec.to_builtins(each.map_key_paths)}
            yield {"path": each.volume_mount_path, "source": {"configMap": source}}
    for nfs in config.nfs_settings:
        for path in nfs.nfs_mount_paths:
            source = {"server": nfs.nfs_server, "path": nfs.nfs_server_path}
            yield {"path": path, "read_only": nfs.nfs_read_only, "source": {"nfs": source}}
    if config.default_empty_dir_logging:
        yield {"path": "/app/dumps", "source": {"emptyDir": {"medium": ""}}}


def _dedicated_nodes(config: _PodConfig) -> Json:
    wanted = {"key": "dedicated", "operator": "In", "values": [config.tainted_node_selector]}
    preferences = [{"weight": 100, "preference": {"matchExpressions": [wanted]}}]
    return {
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}},
        "tolerations": [{"key": "dedicated", "value": config.tainted_node_toleration, "effect": "NoSchedule"}],
    }


def _probe(check: _AliveCheck) -> Json:
    url = f"http://{check.alive_check_host}:{check.alive_port}/{check.alive_path.lstrip('/')}"
    probe = {
        "exec": {"command": ["curl", "--fail", "--silent", url]},
        "periodSeconds": check.alive_check_interval,
        "failureThreshold": check.alive_check_failure_threshold,
    }
    return probe if check.alive_check_linking else None


def _left_out(given: Json, path: str) -> Iterator[str]:
    yield from (f"{path}.{key}: {why}" for key, why in _NOT_CARRIED.items() if key in given)
    yield from _unknown({key: value for key, value in given.items() if key not in _NOT_CARRIED}, _PodConfig, path)
    for key in ("cpuMinRequestCount", "cpuMaxRequestCount", "memoryRequestCount"):
        if key in given and not _quantity(given[key]):
            yield f"{path}.{key}: {given[key]!r} is not a quantity"
    if _quantity(memory := given.get("memoryRequestCount", "")) and not _memory(memory):
        advice = f"if {memory[:-1]}Mi was meant, set that as resources.memory"
        yield f"{path}.memoryRequestCount: {memory!r} counts thousandths of a byte; {advice}"


def _unknown(given: Json, kind: type[Struct], path: str) -> Iterator[str]:
    fields = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
    for key, value in given.items():
        if key not in fields:
            yield f"{child_path(path, key)}: POP has no such field"
        elif part := next(
            (each for each in (_ConfigMap, _Nfs, _AliveCheck) if fields[key] in (each, GenericAlias(list, each))), None
        ):
            for inner in value if isinstance(value, list) else [value]:
                yield from _unknown(inner, part, child_path(path, key))


def _quantity(amount: str | float) -> str | None:
    return str(amount) if _QUANTITY.fullmatch(str(amount)) else None


def _memory(amount: str | float) -> str | None:
    return None if str(amount).endswith("m") else _quantity(amount)


def _read(value: Json, kind: type[Shape], path: str) -> Shape:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(422, [from_validation(error, path)]) from None


def _without_nulls(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value


def _pruned(value: Json) -> Json:
    """Without what is absent or empty, which TOML either cannot hold or does not need."""
    if isinstance(value, dict):
        return {key: kept for key, inner in value.items() if (kept := _pruned(inner)) not in (None, {}, [])}
    return [_pruned(inner) for inner in value] if isinstance(value, list) else value
