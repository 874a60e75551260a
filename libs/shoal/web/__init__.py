"""What the HTTP services share: a server, and reading a request's token and body."""

from shoal.web.requests import authenticate, read_body, read_text
from shoal.web.server import serve_http

__all__ = ["authenticate", "read_body", "read_text", "serve_http"]
