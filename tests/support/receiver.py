"""A webhook receiver on loopback that remembers its calls."""

import json
import ssl
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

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

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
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


def write_certificate(file):
    """A self-signed one for 127.0.0.1, with its key."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={file.stem}")
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1))
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    file.write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM) + private)
    return file


def envelope(job_id, state, **more):
    """The body that SNS would send for Elastic Transcoder, unsigned."""
    return json.dumps({"Type": "Notification", "Message": json.dumps({"jobId": job_id, "state": state, **more})})
