"""The registry: which components, agents, streams and subscriptions exist, and where each agent runs."""

from shoal_hatchery.core.registry import REGISTRY_PARTITION, Registry

__all__ = ["REGISTRY_PARTITION", "Registry"]
