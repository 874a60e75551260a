"""Operations on warm workers. Each connected worker is one runner, so the scheduler does the routing."""

from shoal_hatchery.workers.servicer import Workers

__all__ = ["Workers"]
