"""A mock transcoder: `python transcoder.py [PORT]`.

POST /jobs starts a job, and oarfish is told when it ends. A job of zero seconds ends before it is even acknowledged.
POST /callback stands in for your own system, and prints what it is sent.
"""

import json
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

from shoal.connection import find


def notify(job_id, source):
    """What SNS would send for Elastic Transcoder."""
    if source.endswith((".mov", ".mp4")):
        message = {"jobId": job_id, "state": "COMPLETED", "outputs": [{"key": f"{source[:-4]}-720p.mp4"}]}
    else:
        message = {"jobId": job_id, "state": "ERROR", "messageDetails": f"{source} is not a video"}
    oarfish = find("oarfish")
    reply = urllib3.request(
        "POST",
        f"{oarfish.address}/notify",
        body=json.dumps({"Type": "Notification", "Message": json.dumps(message)}),
        headers={"Authorization": f"Bearer {oarfish.token}", "Content-Type": "text/plain"},
        retries=urllib3.Retry(10, allowed_methods=None, status_forcelist=[503], backoff_factor=0.2),
    )
    print(f"job {job_id} is {message['state']}; oarfish says {reply.data.decode()}", flush=True)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/callback":
            print(f"called back: {request['type']} {request['data']['agendaId']}", flush=True)
            self.answer({})
            return
        job_id = uuid.uuid4().hex
        job = threading.Timer(request["seconds"], notify, (job_id, request["input"]))
        job.start()
        if not request["seconds"]:
            job.join()
        self.answer({"jobId": job_id})

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8790), Handler)
    print(f"listening on port {server.server_port}", flush=True)
    server.serve_forever()
