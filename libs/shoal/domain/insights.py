"""Choosing the insight that an agenda runs under."""

from collections.abc import Iterator

from shoal.domain.agenda import Plan
from shoal.domain.catalog import Catalog, Insight
from shoal.domain.problems import Refusal
from shoal.domain.values import Json, plain_text
from shoal.messages.base import Problem

MAPPERS = ("operationType", "operationName", "paramMap")


def choose_insight(catalog: Catalog, plan: Plan) -> Insight | None:
    """None for a customer without a pool, who runs without limits."""
    customer = catalog.customers.get(plan.customer_id)
    if customer is None or not customer.resource_pool_id:
        return None
    in_pool = (each for each in catalog.insights.values() if each.resource_pool_id == customer.resource_pool_id)
    usable = sorted((each for each in in_pool if each.is_visible_to(customer.id)), key=_age)
    if wanted := plan.params.default_insight.lower():
        for insight in usable:
            if wanted in (insight.id.lower(), (insight.title or "").lower()):
                return insight
    traits = set(_traits(plan.document, is_operation=False))
    for insight in usable:
        if any((name.lower(), value.lower()) in traits for name, values in insight.mappers.items() for value in values):
            return insight
    reasons = [_why_not(insight) for insight in usable] or ["the customer's pool has none that it may use"]
    raise Refusal(404, [Problem("$", text) for text in ("No available insights for processing agenda", *reasons)])


def _age(insight: Insight) -> tuple[int, str]:
    return insight.added_time, insight.id


def _traits(owner: Json, is_operation: bool) -> Iterator[tuple[str, str]]:
    if is_operation:
        yield "operationtype", owner["type"].lower()
        yield "operationname", owner["name"].lower()
    for key, value in (owner.get("params") or {}).items():
        if type(value) not in (dict, list):
            yield "parammap", f"{key}={plain_text(value)}".lower()
    if not is_operation or owner["type"] == "group":
        for operation in owner.get("operations") or owner["payload"]["operations"]:
            yield from _traits(operation, is_operation=True)


def _why_not(insight: Insight) -> str:
    wants = " or ".join(f"{name} {', '.join(values[:10])}" for name, values in insight.mappers.items() if values)
    return f"insight {insight.title or insight.id!r} {f'wants {wants}' if wants else 'has no mappers'}"
