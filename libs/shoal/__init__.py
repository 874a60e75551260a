"""Shoal's Python interface. Each name is imported when first used, so that commands and services start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shoal.authoring.builder import Agenda as Agenda
    from shoal.authoring.values import Reference as Reference
    from shoal.authoring.values import agenda_id as agenda_id
    from shoal.authoring.values import index as index
    from shoal.authoring.values import item as item
    from shoal.authoring.values import secret as secret
    from shoal.client import AgendaFailed as AgendaFailed
    from shoal.client import AgendaProgress as AgendaProgress
    from shoal.client import ApiError as ApiError
    from shoal.client import Client as Client
    from shoal.client import OperationProgress as OperationProgress
    from shoal.connection import NotConnected as NotConnected
    from shoal.connection import ShoalError as ShoalError
    from shoal.streams.client import Hatchery as Hatchery
    from shoal.streams.component import Agent as Agent
    from shoal.streams.component import Component as Component
    from shoal.streams.link import HatcheryError as HatcheryError
    from shoal.streams.subscription import Message as Message
    from shoal.worker import Cancelled as Cancelled
    from shoal.worker import Context as Context
    from shoal.worker import PermanentFailure as PermanentFailure
    from shoal.worker import Worker as Worker

_EXPORTS = {
    "shoal.authoring.builder": ("Agenda",),
    "shoal.authoring.values": ("Reference", "agenda_id", "index", "item", "secret"),
    "shoal.client": ("AgendaFailed", "AgendaProgress", "ApiError", "Client", "OperationProgress"),
    "shoal.connection": ("NotConnected", "ShoalError"),
    "shoal.streams.client": ("Hatchery",),
    "shoal.streams.component": ("Agent", "Component"),
    "shoal.streams.link": ("HatcheryError",),
    "shoal.streams.subscription": ("Message",),
    "shoal.worker": ("Cancelled", "Context", "PermanentFailure", "Worker"),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)

if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelled name

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'shoal' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
