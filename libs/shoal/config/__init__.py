"""Settings: a TOML file, overridden by the environment.

`SHOAL_API__PORT=9000` sets `port` in `[api]`. `SHOAL_SETTINGS` holds further settings as one JSON object, and is the
way to give keys that a variable's name cannot spell.
"""

import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from platformdirs import user_data_path

from shoal.config.api import ApiConfig
from shoal.config.base import ConfigError, Section
from shoal.config.hatchery import HatcheryConfig
from shoal.config.kafka import KafkaConfig
from shoal.config.launcher import HandlerConfig, LauncherConfig, SecretsConfig
from shoal.config.oarfish import OarfishConfig, WebhooksConfig
from shoal.config.telemetry import TelemetryConfig
from shoal.domain.problems import which_of
from shoal.domain.settings import Limits, SchedulerSettings

__all__ = ["Config", "ConfigError", "load_config"]


class Config(Section):
    data: Path = msgspec.field(default_factory=lambda: user_data_path("shoal"))
    token: str = ""
    """The operator's."""
    instance: str = ""
    """A name that this replica keeps across restarts, so that it gets its partitions and local state straight back."""
    health_port: int = 0
    """Serves /healthz, /readyz and /metrics. Zero serves none."""
    host: str = "127.0.0.1"
    """The address that every port of this replica listens on."""
    kafka: KafkaConfig = msgspec.field(default_factory=KafkaConfig)
    limits: Limits = msgspec.field(default_factory=Limits)
    api: ApiConfig = msgspec.field(default_factory=ApiConfig)
    scheduler: SchedulerSettings = msgspec.field(default_factory=SchedulerSettings)
    launcher: LauncherConfig = msgspec.field(default_factory=LauncherConfig)
    handlers: dict[str, HandlerConfig] = {}
    secrets: SecretsConfig = msgspec.field(default_factory=SecretsConfig)
    oarfish: OarfishConfig = msgspec.field(default_factory=OarfishConfig)
    webhooks: WebhooksConfig = msgspec.field(default_factory=WebhooksConfig)
    hatchery: HatcheryConfig = msgspec.field(default_factory=HatcheryConfig)
    telemetry: TelemetryConfig = msgspec.field(default_factory=TelemetryConfig)
    folder: Path = Path()
    """What relative paths in the settings are relative to: by default, the file's folder."""


def load_config(file: Path | None = None, environment: Mapping[str, str] = os.environ) -> Config:
    """`file` defaults to the one that SHOAL_CONFIG names, if any."""
    file = file or (Path(environment["SHOAL_CONFIG"]) if environment.get("SHOAL_CONFIG") else None)
    settings: dict[str, Any] = {}
    try:
        if file:
            settings = {"folder": str(file.resolve().parent)} | tomllib.loads(file.read_text(encoding="utf-8-sig"))
        _merge(settings, msgspec.json.decode(environment.get("SHOAL_SETTINGS", "{}"), type=dict))
        for name, text in environment.items():
            path = name.removeprefix("SHOAL_").lower().split("__")
            if name.startswith("SHOAL_") and path[0] in Config.__struct_fields__:
                _merge(settings, _nested(path, text))
        return msgspec.convert(settings, Config, strict=False, dec_hook=lambda kind, value: kind(value))
    except msgspec.ValidationError as error:
        raise ConfigError(f"{file or 'settings'}: {_explain(str(error))}") from None
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise ConfigError(f"cannot read {file or 'SHOAL_SETTINGS'}: {error}") from None


def _nested(path: list[str], text: str) -> Any:
    if path:
        return {path[0]: _nested(path[1:], text)}
    with suppress(msgspec.DecodeError):  # a password may start with a bracket too
        if text.startswith(("[", "{")):
            return msgspec.json.decode(text)
    return text


def _merge(settings: dict[str, Any], overrides: Mapping[str, Any]) -> None:
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(settings.get(key), dict):
            _merge(settings[key], value)
        else:
            settings[key] = value


def _explain(error: str) -> str:
    unknown = re.fullmatch(r"Object contains unknown field `(.*?)`(?: - at `\$(.*)`)?", error, re.DOTALL)
    if not unknown:
        return error.replace("`$.", "`")
    key, where = unknown[1], unknown[2] or ""
    section: Any = msgspec.inspect.type_info(Config)
    for step in re.findall(r"\w+|\[", where):
        if step == "[":
            section = getattr(section, "value_type", None) or section.item_type
        elif not step.isdigit():
            section = next(field.type for field in section.fields if field.encode_name == step)
        section = next((option for option in getattr(section, "types", ()) if hasattr(option, "fields")), section)
    known = [field.encode_name for field in section.fields]
    advice = which_of(key, known)
    return f"unknown key {key!r}{f' in [{where[1:]}]' if where else ''}{advice}"
