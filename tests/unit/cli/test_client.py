"""Finding the API, and what the client sends again, against a server that misbehaves on cue."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from shoal import ApiError, Client, NotConnected
from shoal.connection import find

ACCEPTED = {"all": [{"id": "a", "progressId": "p", "customerId": "c", "agendaId": "a", "state": "running"}]}
HANG_UP = None


class Scripted(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        if (status := self.server.script.pop(0)) is not HANG_UP:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(ACCEPTED).encode() if status == 200 else b"<html>not now")

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Scripted) as scripted:
        scripted.bodies, scripted.client = [], Client(f"http://127.0.0.1:{scripted.server_port}/", "token")
        threading.Thread(target=scripted.serve_forever, args=[0.01], daemon=True).start()
        yield scripted
        scripted.shutdown()


def test_a_submission_is_sent_again_under_one_id(server):
    server.script = [503, HANG_UP, 429, 200]
    assert server.client.submit({"customerId": "c"}).progress_id == "p"
    (body,) = set(server.bodies)
    assert len(server.bodies) == 4 and json.loads(body)["id"]


@pytest.mark.parametrize(("doubt", "error"), [(503, ApiError), (HANG_UP, NotConnected), (307, ApiError)])
def test_a_rerun_is_sent_again_only_if_it_surely_did_not_happen(server, doubt, error):
    server.script = [429, doubt, 200]
    with pytest.raises(error):
        server.client.rerun("a")
    assert server.script == [200]


def test_patience_ends(server):
    server.script = [503] * 100
    with pytest.raises(ApiError, match="HTTP 503: <html>not now"):
        Client(server.client.url, "token", patience_seconds=0.2).submit({})


def test_an_address_that_never_answered_is_reported_without_waiting():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(NotConnected, match=r"nothing answers at .* \(Connection refused\)"):
            Client(f"http://127.0.0.1:{deaf.getsockname()[1]}", "token", patience_seconds=1000).queues()


def test_arguments_come_before_the_environment_and_that_before_the_data_folder(tmp_path, monkeypatch):
    (tmp_path / "connection.json").write_text('{"api": "http://local", "hatchery": "local:2", "token": "operator"}')
    monkeypatch.setattr("os.environ", environment := {"SHOAL_DATA": str(tmp_path)})
    assert find("hatchery") == ("local:2", "operator")
    assert find(address="http://local/") == ("http://local", "operator")
    with pytest.raises(NotConnected, match="no token for http://other"):
        find(address="http://other")
    environment |= {"SHOAL_URL": "http://other", "SHOAL_TOKEN": "mine"}
    assert find() == ("http://other", "mine") and "mine" not in repr(find())
    assert find("api", "http://third", "given") == ("http://third", "given")
    assert find(data=tmp_path) == ("http://local", "operator")
