"""What each route does."""

from shoal_agenda_api.routes import (
    agendas,
    catalog,
    deliveries,
    hatchery,
    logs,
    overview,
    progress,
    submissions,
    system,
    tokens,
)

ROUTES = [
    route
    for module in (submissions, agendas, progress, overview, logs, catalog, tokens, deliveries, hatchery, system)
    for route in module.routes
]
