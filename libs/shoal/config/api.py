from shoal.config.base import Section


class ApiConfig(Section):
    port: int = 8700
    database: str = ""
    """An SQLAlchemy URL. By default, SQLite in the data folder."""
