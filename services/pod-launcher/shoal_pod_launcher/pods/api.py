"""The only module that talks to Kubernetes. It takes credentials and transport from the client, but not its models,
which cost ten times as much as decoding the fields that are needed."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from kubernetes.aio import config as credentials
from kubernetes.aio.client import ApiClient, Configuration
from msgspec import Raw, Struct, field

from shoal.config import ConfigError
from shoal.config.launcher import KubernetesConfig
from shoal_pod_launcher.pods.model import HANDLER, Pod
from shoal_pod_launcher.transcript import Lines

CALLS_AT_ONCE = 32
CREATIONS_AT_ONCE = 16
"""A queue of new pods must not hold up the Secrets that the pods before them are waiting for."""
PAGE = 250
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CALL = aiohttp.ClientTimeout(total=60, sock_connect=10)
_LONGEST_EVENT_BYTES = 16 << 20


class ApiError(Exception):
    """The API server refused, or, with a code of zero, did not answer."""

    def __init__(self, code: int, reason: str, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.code, self.reason, self.retry_after_seconds = code, reason, retry_after_seconds


class _Failure(Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


class _Place(Struct, rename="camel"):
    resource_version: str = ""
    further: str = field(default="", name="continue")


class _Page(Struct):
    metadata: _Place
    items: list[Pod]


class _Event(Struct):
    type: str
    object: Raw


_decode_pod = msgspec.json.Decoder(Pod).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Api:
    def __init__(self, settings: KubernetesConfig, kubeconfig: str | None) -> None:
        self._settings, self._kubeconfig, self.namespace = settings, kubeconfig, settings.namespace
        self._configuration = Configuration()
        self._configuration.connection_pool_maxsize = 0  # each followed log holds a connection
        # The default looks for proxies and a .netrc, in a thread, for every request.
        proxied = any(name.lower() == "https_proxy" for name in os.environ)
        self._configuration.client_session_kwargs = {"read_bufsize": 1 << 16, "trust_env": proxied}
        self._calls, self._creations = asyncio.Semaphore(CALLS_AT_ONCE), asyncio.Semaphore(CREATIONS_AT_ONCE)

    @classmethod
    async def connect(cls, settings: KubernetesConfig, folder: Path) -> "Api":
        api = cls(settings, str((folder / settings.kubeconfig).absolute()) if settings.kubeconfig else None)
        try:
            await api._load_credentials()
            api._client = ApiClient(api._configuration)
        except Exception as error:  # the loader lets YAML, TLS and file errors through as they are
            cause = str(error).partition("\n")[0]
            raise ConfigError(
                f"a handler has an image, but no cluster is set up ({cause}); set launcher.kubernetes.kubeconfig"
            ) from None
        return api

    _client: ApiClient

    async def close(self) -> None:
        await self._client.close()  # type: ignore[no-untyped-call]

    async def create_pod(self, manifest: bytes) -> Pod:
        async with self._creations:
            return _decode_pod(await self._call("POST", "pods", body=manifest))

    async def create_secret(self, manifest: bytes) -> None:
        with _unless("AlreadyExists"):
            await self._call("POST", "secrets", body=manifest)

    async def get(self, name: str) -> Pod | None:
        with _unless("NotFound"):
            return _decode_pod(await self._call("GET", f"pods/{name}"))
        return None

    async def annotate(self, name: str, annotations: dict[str, str]) -> None:
        with _unless("NotFound"):
            await self._call(
                "PATCH", f"pods/{name}", body=msgspec.json.encode({"metadata": {"annotations": annotations}})
            )

    async def delete(self, name: str, at_once: bool = False) -> None:
        with _unless("NotFound"):
            await self._call("DELETE", f"pods/{name}", {"gracePeriodSeconds": 0} if at_once else {})

    async def list(self, selector: str) -> AsyncIterator[tuple[Sequence[Pod], str]]:
        """Each page's pods, and the version to watch from."""
        query = {"labelSelector": selector, "limit": PAGE}
        while True:
            page = msgspec.json.decode(await self._call("GET", "pods", query), type=_Page)
            yield page.items, page.metadata.resource_version
            if not page.metadata.further:
                return
            query["continue"] = page.metadata.further

    async def watch(self, selector: str, version: str, seconds: int) -> AsyncIterator[tuple[str, Pod]]:
        """Each event's type and pod. An expired watch is a 410, though it comes inside a 200."""
        query = {
            "labelSelector": selector,
            "resourceVersion": version,
            "timeoutSeconds": seconds,
            "watch": True,
            "allowWatchBookmarks": True,
        }
        lines = Lines(_LONGEST_EVENT_BYTES)
        async for chunk in self._stream("pods", query, aiohttp.ClientTimeout(sock_connect=10, sock_read=seconds + 10)):
            for event in map(_decode_event, lines.feed(chunk)):
                if event.type == "ERROR":
                    failure = msgspec.json.decode(event.object, type=_Failure)
                    raise ApiError(failure.code, failure.reason, failure.message)
                yield event.type, _decode_pod(event.object)

    def log(self, name: str, follow: bool, since: str) -> AsyncIterator[bytes]:
        """The handler's log, each line led by its time."""
        query = {"container": HANDLER, "timestamps": True, "follow": follow} | ({"sinceTime": since} if since else {})
        # A quiet handler looks like a dead connection, so a followed log is opened again now and then.
        patience = aiohttp.ClientTimeout(sock_connect=10, sock_read=600 if follow else 30)
        return self._stream(f"pods/{name}/log", query, patience)

    async def _call(self, method: str, path: str, query: dict[str, Any] | None = None, body: bytes = b"") -> bytes:
        async with self._calls:
            with _as_api_error():
                return await (await self._open(method, path, query or {}, body, _CALL)).read()

    async def _stream(self, path: str, query: dict[str, Any], timeout: aiohttp.ClientTimeout) -> AsyncIterator[bytes]:
        with _as_api_error():
            async with self._calls:
                response = await self._open("GET", path, query, b"", timeout)
            async with response:
                async for chunk in response.content.iter_any():
                    yield chunk

    async def _open(
        self, method: str, path: str, query: dict[str, Any], body: bytes, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        _, url, headers, _, _ = await self._client.param_serialize(
            method,
            f"/api/v1/namespaces/{self.namespace}/{path}",
            query_params=[*query.items(), *([("fieldValidation", "Strict")] if method == "POST" else [])],
            header_params={"Content-Type": kind},
            auth_settings=["BearerToken"],
        )
        response: aiohttp.ClientResponse
        values = msgspec.json.decode(body) if body else None  # the client sends only what it has encoded itself
        response = (await self._client.call_api(method, url, headers, values, _request_timeout=timeout)).response
        if response.status < 300:
            return response
        text = await response.read()
        if response.status == 401:  # a token from a kubeconfig's plug-in has expired
            with suppress(Exception):
                await self._load_credentials()
        try:
            failure = msgspec.json.decode(text, type=_Failure)
        except msgspec.DecodeError:
            failure = _Failure(message=f"HTTP {response.status}: {text[:200].decode(errors='replace')}")
        pause = response.headers.get("Retry-After", "")
        raise ApiError(response.status, failure.reason, failure.message, int(pause) if pause.isdecimal() else 0)

    async def _load_credentials(self) -> None:
        if not self._kubeconfig and _OWN_NAMESPACE.exists():
            credentials.load_incluster_config(self._configuration)  # type: ignore[no-untyped-call]
            self.namespace = self.namespace or _OWN_NAMESPACE.read_text().strip()
        else:
            loader = await credentials.load_kube_config(  # type: ignore[no-untyped-call]
                self._kubeconfig, self._settings.context, self._configuration, persist_config=False
            )
            self.namespace = self.namespace or loader.current_context["context"].get("namespace", "default")


@contextmanager
def _as_api_error() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError) as error:
        raise ApiError(0, "", f"no answer from the Kubernetes API ({str(error) or type(error).__name__})") from None


@contextmanager
def _unless(reason: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.reason != reason:
            raise
