"""What every service process has: settings, logs, health checks, a status, and an orderly stop."""

from shoal.service.process import Service, serve

__all__ = ["Service", "serve"]
