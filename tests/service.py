"""Runs the real command on free ports, and talks to it as a client would."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tests.secret import SECRET

ROOT = Path(__file__).parents[1]
COMMAND = str(Path(sys.executable).with_name("loopsight"))
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith(("AGENTSONAR_", "LOOPSIGHT_", "OTEL_"))}
ENVIRONMENT["LOOPSIGHT_SECRET"] = SECRET.decode()  # Or `serve` would keep one in the real home folder.
PATIENCE = 120
"""Seconds to wait for what must happen. Only a test that fails waits so long, so load decides nothing."""


class Reply(NamedTuple):
    status: int
    headers: dict
    body: Any


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def send(port, method, path, body=None, headers=None, host="127.0.0.1"):
    connection = http.client.HTTPConnection(host, port, timeout=PATIENCE)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        connection.request(method, path, data, {"content-type": "application/json", **(headers or {})})
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
    finally:
        connection.close()
    is_json = "json" in response.getheader("content-type", "") and text
    return Reply(
        response.status, {k.lower(): v for k, v in response.getheaders()}, json.loads(text) if is_json else text
    )


def eventually(condition, timeout=PATIENCE):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def run(*arguments, env=None, **more):
    return subprocess.run(
        [COMMAND, *map(str, arguments)],
        env=ENVIRONMENT | (env or {}),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        **more,
    )


class Service:
    def __init__(self, process, output_file, log_dir):
        self.process = process
        self.log_dir = Path(log_dir)
        self._output_file = output_file
        eventually(lambda: re.search("Files in|Disabled", self.output) or process.poll() is not None)
        ports = [int(port) for port in re.findall(r"(?:on|gRPC|HTTP) https?://\S+:(\d+)", self.output)]
        assert ports, self.output
        self.port = ports[0]
        self.grpc_port, self.http_port = ports[1:3] or (None, self.port)

    @property
    def output(self):
        return self._output_file.read_text(encoding="utf-8", errors="replace")

    @property
    def run_dir(self):
        root = self.log_dir / "agentsonar_logs"
        return root / (root / "latest").read_text().strip()

    def get(self, path, headers=None):
        return send(self.port, "GET", path, None, headers)

    def post(self, path, body=None, headers=None):
        return send(self.port, "POST", path, {} if body is None else body, headers)

    def ingest(self, source, target, **metadata):
        return self.post("/ingest", {"source": source, "target": target, "metadata": metadata})

    def ring(self, agents, laps, **metadata):
        """The statuses of `laps` laps round `agents`."""
        edges = list(zip(agents, [*agents[1:], agents[0]], strict=True))
        return [self.ingest(source, target, **metadata).status for _ in range(laps) for source, target in edges]

    def summary(self):
        return self.get("/api/summary").body

    def settled_summary(self):
        return eventually(lambda: not (summary := self.summary())["health"]["spans_waiting"] and summary)

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def report(self):
        return json.loads((self.run_dir / "report.json").read_text(encoding="utf-8"))


@contextmanager
def running(command, *flags, env=None, log_dir=None, **more):
    """`loopsight serve` or `loopsight sidecar`. Later flags override the free ports."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ports = ["--port=0", *(["--otlp-grpc-port=0", "--otlp-http-port=0"] if command == "serve" else [])]
        argv = [COMMAND, command, *ports, "--log-dir", str(log_dir or scratch), *map(str, flags)]
        output = stack.enter_context((scratch / "output").open("wb"))
        process = subprocess.Popen(argv, env=ENVIRONMENT | (env or {}), stdout=output, stderr=output, **more)
        stack.callback(process.wait)
        stack.callback(process.kill)
        yield Service(process, scratch / "output", log_dir or scratch)
