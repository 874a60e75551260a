"""Shoal's Python interface. Each name is imported when first used, so that commands and services start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shoal.connection import NotConnected as NotConnected
    from shoal.connection import ShoalError as ShoalError
    from shoal.worker import Worker as Worker

_EXPORTS = {
    "shoal.connection": ("NotConnected", "ShoalError"),
    "shoal.worker": ("Worker",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)

if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelled name

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'shoal' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
