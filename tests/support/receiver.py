"""A webhook receiver on loopback that remembers its calls."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.waiting import eventually

HANG = "hang"


class Call(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """Answers 200, or what `answers[path]` holds: a status, a status and headers, or HANG until `released` is set."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.answers, self.released = [], {}, threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def calls_to(self, path):
        return [call for call in self.calls if call.path == path]

    def wait_for(self, path, count=1):
        eventually(lambda: len(self.calls_to(path)) >= count, every=0.01)
        return self.calls_to(path)

    def handle_error(self, request, client_address):
        """Callers are killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        path = self.path.partition("?")[0]
        answer = self.server.answers.get(path, 200)
        self.server.calls.append(Call(path, {name.lower(): value for name, value in self.headers.items()}, body))
        if answer == HANG:
            self.server.released.wait()
            answer = 200
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        self.send_response(status)
        for name, value in {"Content-Length": "0", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def envelope(job_id, state, **more):
    """The body that SNS would send for Elastic Transcoder, unsigned."""
    return json.dumps({"Type": "Notification", "Message": json.dumps({"jobId": job_id, "state": state, **more})})
