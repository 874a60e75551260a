"""Laying one pod template over another."""

from functools import reduce
from typing import Any

from shoal.config.launcher import Manifest

_MERGED_BY = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
}
_JOINED = ("tolerations", "envFrom")
_WHOLE = ("env", "volumes", "volumeMounts")
"""Their entries choose one source, so two cannot be mixed."""


def overlay(*templates: Manifest) -> Manifest:
    """Later ones win. Tables merge, as do lists of named things; other values are replaced. Inputs are not changed."""
    merged: Manifest = reduce(_merge, templates)
    return merged


def literal(text: str) -> str:
    """Kubernetes expands $(NAME) and $$ in commands and variables. This arrives as it is."""
    return text.replace("$", "$$")


def _merge(under: Any, over: Any, key: str = "") -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {name: _merge(under.get(name), value, name) for name, value in over.items()}
    if not (isinstance(under, list) and isinstance(over, list)):
        return over
    if key in _MERGED_BY and all(isinstance(entry, dict) for entry in under + over):
        entries: dict[str, Any] = {}
        for entry in under + over:
            name = str(entry.get(_MERGED_BY[key]))
            entries[name] = entry if key in _WHOLE else _merge(entries.get(name), entry)
        return list(entries.values())
    return under + over if key in _JOINED else over
