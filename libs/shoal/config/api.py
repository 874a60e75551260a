from typing import Annotated

from msgspec import Meta

from shoal.config.base import Section
from shoal.domain.settings import MIB, Positive


class ApiConfig(Section):
    port: int = 8700
    database: str = ""
    """An SQLAlchemy URL. By default, SQLite in the data folder."""
    maximum_requests: Annotated[int, Meta(ge=2)] = 10_000
    """Under way at once in one replica, those that wait included. A customer's token may have half."""
    maximum_submissions_per_second: Annotated[float, Meta(gt=0)] = 10_000
    """For a customer whose catalog entry sets none."""
    maximum_backlog: Positive = 1_000_000
    """Agendas that have not ended, for a customer whose catalog entry sets none."""
    log_bytes: Positive = 4 * MIB
    """How much of the end of each attempt's log is kept."""
