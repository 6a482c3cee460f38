"""What the tests of operating the service share."""

import json
import resource
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.service import COMMAND, ENVIRONMENT, PATIENCE, eventually


def verdicts(service, *ids):
    return [service.get(f"/api/conversations/{id}/verdict").status for id in ids]


def stop(service, *ids):
    for id in ids:
        service.ingest("a", "b", sessionId=id)
        assert service.post(f"/api/conversations/{id}/stop").status == 200


def end(service, how):
    getattr(service.process, how)()
    service.process.wait(PATIENCE)


def spend(service, conversation, name="shop", model="m", tokens=1000, **more):
    step = {"kind": "model", "time": time.time(), "service": name, "conversation": conversation, "agent": "a"}
    send_steps(service, [step | {"model": model, "input_tokens": tokens, "output_tokens": 0} | more])


def send_steps(service, steps):
    record = {"eventName": "loopsight.steps", "body": {"stringValue": json.dumps(steps)}}
    before = service.get("/health").body["steps"]
    assert service.post("/v1/logs", {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}).status == 200
    eventually(lambda: service.get("/health").body["steps"] == before + len(steps))


def limit_files(service, size):
    """No file can be written past this size."""
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def reload(service):
    def attempts():
        health = service.summary()["health"]
        return health["config_reloads"] + health["config_reloads_failed"]

    before = attempts()
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: attempts() > before)


@contextmanager
def spawned(output, *arguments, **more):
    """The command, with no wait for it to be up."""
    with output.open("wb") as file:
        process = subprocess.Popen([COMMAND, *map(str, arguments)], env=ENVIRONMENT, stdout=file, stderr=file, **more)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server.status
        (self.server.taken if status == 200 else self.server.refused).append(body)
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def webhook(status=200):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hook) as server:
        server.status, server.taken, server.refused = status, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
