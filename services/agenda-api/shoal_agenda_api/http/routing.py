"""The table of routes. Serving, the OpenAPI document and the isolation test all come from it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from starlette.responses import Response

from shoal_agenda_api.http.call import Call

Handler = Callable[[Call], Awaitable[Response]]
H = TypeVar("H", bound=Handler)
Access = Literal["read", "write", "operator"]
"""The least that a token must allow. Whose things it may touch is for each route to check."""


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Handler
    access: Access
    summary: str
    gives: Any
    """The type of what `all` holds. None for plain text."""
    takes: Any
    example: Any
    query: Sequence[str]
    status: int


class Routes(list[Route]):
    def on(
        self,
        method: str,
        *paths: str,
        access: Access | None = None,
        summary: str = "",
        gives: Any = dict[str, Any],
        takes: Any = None,
        example: Any = None,
        query: Sequence[str] = (),
        status: int = 200,
    ) -> Callable[[H], H]:
        """The summary is the function's docstring by default, and only a GET is open to read-only tokens."""

        def add(handler: H) -> H:
            least = access or ("read" if method == "GET" else "write")
            described = (summary or handler.__doc__ or "", gives, takes, example, query, status)
            self.extend(Route(method, path, handler, least, *described) for path in paths)
            return handler

        return add
