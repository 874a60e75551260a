"""/healthz, /readyz and /metrics, on a thread of their own so that a busy service still answers."""

import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from shoal.config import ConfigError


def serve_health(host: str, port: int, is_alive: Callable[[], bool], is_ready: Callable[[], bool]) -> None:
    checks = {"/healthz": is_alive, "/readyz": is_ready}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path == "/metrics":
                status, body = 200, generate_latest()
            elif self.path in checks:
                status, body = (200, b"ok\n") if checks[self.path]() else (503, b"not yet\n")
            else:
                status, body = 404, b"try /healthz, /readyz or /metrics\n"
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_LATEST)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes come every few seconds, and would drown the log."""

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port} ({error.strerror}); set another health_port") from None
    threading.Thread(target=server.serve_forever, args=(3600,), name="health", daemon=True).start()
