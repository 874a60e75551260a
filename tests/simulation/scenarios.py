"""Each takes a seed, and has a `run` that raises if a guarantee is broken, and the `broker` that it ran on."""

from tests.simulation.agents import Agents
from tests.simulation.pipelines import Pipelines
from tests.simulation.upheaval import Upheaval
from tests.simulation.webhooks import Webhooks

SCENARIOS = {"pipelines": Pipelines, "upheaval": Upheaval, "webhooks": Webhooks, "agents": Agents}
