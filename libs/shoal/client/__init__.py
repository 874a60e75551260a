"""The typed client of the REST API."""

from shoal.client.client import Client
from shoal.client.replies import AgendaFailed, AgendaProgress, LogLine, OperationProgress, Submitted
from shoal.client.transport import ApiError

__all__ = ["AgendaFailed", "AgendaProgress", "ApiError", "Client", "LogLine", "OperationProgress", "Submitted"]
