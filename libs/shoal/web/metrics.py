"""/metrics on a service's public port. Its health port serves the same without a token."""

import asyncio

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import Response

from shoal.domain.access import Caller
from shoal.domain.problems import Refusal


async def metrics_for(caller: Caller) -> Response:
    if not caller.is_operator:
        raise Refusal.of(403, "only the operator's token may read the metrics")
    # Some collectors wait for this loop.
    return Response(await asyncio.to_thread(generate_latest), media_type=CONTENT_TYPE_LATEST)
