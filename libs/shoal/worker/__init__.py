"""Warm workers: Python functions that serve operation types."""

from shoal.worker.attempt import Cancelled, Context, PermanentFailure
from shoal.worker.worker import Worker

__all__ = ["Cancelled", "Context", "PermanentFailure", "Worker"]
