"""A schema registry with Confluent's API."""

import logging
from typing import Any
from urllib.parse import unquote

import urllib3
from tenacity import RetryCallState, retry, retry_if_exception_type, wait_exponential
from urllib3.exceptions import HTTPError

from shoal.config import ConfigError

logger = logging.getLogger(__name__)


def _warn(state: RetryCallState) -> None:
    if state.attempt_number % 10 == 3:
        logger.warning("the schema registry does not answer; check that it runs, and [kafka] schema_registry")


class SchemaRegistry:
    def __init__(self, url: str) -> None:
        parts = urllib3.util.parse_url(url)
        self._url = parts._replace(auth=None).url.rstrip("/")
        self._headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        self._headers |= urllib3.make_headers(basic_auth=parts.auth and unquote(parts.auth))
        self._http = urllib3.PoolManager(timeout=10, retries=False)

    def register(self, topic_name: str, schema_json: str) -> int:
        """Gives the schema's id, which is the same each time."""
        # The same JSON, spelled so that Apicurio does not turn a default of "{}" into an object, and then refuse it.
        schema = {"schema": schema_json.replace('"{}"', r'"\u007b}"')}
        return int(self._ask("POST", f"/subjects/{topic_name}-value/versions", schema)["id"])

    def schema(self, schema_id: int) -> str | None:
        found = self._ask("GET", f"/schemas/ids/{schema_id}")
        return str(found["schema"]) if found else None

    @retry(retry=retry_if_exception_type(HTTPError), wait=wait_exponential(0.1, max=3), before_sleep=_warn)
    def _ask(self, method: str, path: str, body: object = None) -> Any:
        reply = self._http.request(method, self._url + path, json=body, headers=self._headers)
        if reply.status >= 500 or reply.status in (408, 429):
            raise HTTPError(reply.status)
        if (method, reply.status) == ("GET", 404):
            return None
        if reply.status != 200:
            said = " ".join(reply.data[:200].decode(errors="replace").split())
            raise ConfigError(f"[kafka] schema_registry answered {method} {path} with {reply.status}: {said}")
        return reply.json()
