"""The hatchery's metrics. Every replica gives the same gauges, and counts the messages of its own streams."""

from collections import Counter as Tally
from typing import get_args

from prometheus_client import Counter

from shoal.messages.hatchery import AgentState
from shoal.telemetry.metrics import gauge, gauges
from shoal_hatchery.directory import Directory

_MESSAGES = Counter("shoal_stream_messages", "Messages of the streams that this replica owns", ["event"])
PUBLISHED, DELIVERED, DEAD_LETTERED = map(_MESSAGES.labels, ("published", "delivered", "dead-lettered"))


def expose(directory: Directory) -> None:
    def agents() -> dict[str, int]:
        counts = Tally(agent.state for agent in directory.agents.all())
        return {state: counts[state] for state in get_args(AgentState)}

    def largest_lag() -> int:
        pairs = ((row, directory.streams.get(row.customer_id, row.stream)) for row in directory.subscriptions.all())
        return max([0, *(stream.published - row.done for row, stream in pairs if stream)])

    gauges("shoal_agents", "Agents in each state", "state", agents)
    gauge(
        "shoal_subscription_largest_lag", "Messages that the slowest subscription has yet to acknowledge", largest_lag
    )
