"""The five services, and how to start one as a process."""

import os
import sys
from typing import Any

import msgspec

from shoal.config import Config

SERVICES = ("agenda-api", "scheduler", "pod-launcher", "oarfish", "hatchery")


def command_for(service: str) -> list[str]:
    # -P keeps a file in the current folder from shadowing a library.
    return [sys.executable, "-P", "-m", "shoal", "serve", service]


def environment_for(settings: dict[str, Any]) -> dict[str, str]:
    """This process's environment, with `settings` in place of any that it holds."""
    keys = {"config", *Config.__struct_fields__}

    def is_setting(name: str) -> bool:
        return name.startswith("SHOAL_") and name.removeprefix("SHOAL_").lower().split("__")[0] in keys

    kept = {name: value for name, value in os.environ.items() if not is_setting(name)}
    return kept | {"SHOAL_SETTINGS": msgspec.json.encode(settings, enc_hook=str).decode()}
