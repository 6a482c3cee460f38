"""A second `serve` on a log folder waits for the first, and then has its run."""

import http.client
import os
from contextlib import contextmanager

import grpc
import pytest

from tests.operating.rig import end, spawned, stop, verdicts
from tests.service import PATIENCE, Service, eventually, free_ports, run, running, send


@contextmanager
def waiting(log_dir, ports, *flags):
    output = log_dir / f"output-{ports[0]}"
    named = [f"--{name}={port}" for name, port in zip(("port", "otlp-grpc-port", "otlp-http-port"), ports, strict=True)]
    with spawned(output, "serve", "--log-dir", log_dir, *named, *flags) as process:
        eventually(lambda: "its own --log-dir" in output.read_text() or process.poll() is not None)
        assert "is waiting" in output.read_text()
        yield process, output


@pytest.mark.parametrize("how", ["terminate", "kill"])
@pytest.mark.parametrize("same_ports", [False, True])
def test_the_new_process_takes_over_the_run_with_its_stops_and_silences(tmp_path, how, same_ports):
    with running("serve", log_dir=tmp_path) as old:
        stop(old, "before")
        ports = [old.port, old.grpc_port, old.http_port] if same_ports else free_ports(3)
        with waiting(tmp_path, ports) as (process, output):
            stop(old, "meanwhile")
            silence = {"matchers": [{"name": "service", "value": "shop"}], "endsAt": "2099-01-01T00:00:00Z"}
            assert old.post("/api/silences", silence).status < 300
            silences, folder = old.get("/api/silences").body, old.run_dir
            end(old, how)
            new = Service(process, output, tmp_path)
            assert [new.port, new.grpc_port, new.http_port] == ports
            assert verdicts(new, "before", "meanwhile", "other") == [409, 409, 200]
            assert (new.get("/api/silences").body, new.get("/health").body["status"]) == (silences, "ok")
            assert list(folder.parent.glob("run-*")) == [folder]


def test_while_it_waits_it_is_healthy_and_takes_nothing(tmp_path):
    ports = free_ports(3)
    with running("serve", log_dir=tmp_path) as old, waiting(tmp_path, ports) as (process, output):
        stop(old, "x")
        health = send(ports[0], "GET", "/health")
        assert (health.status, health.body) == (200, {"status": "waiting"})
        assert send(ports[0], "GET", "/health", None, {"Origin": "http://elsewhere.example"}).status == 403
        asked = [
            (ports[0], "GET", "/api/conversations/x/verdict", None),
            (ports[0], "POST", "/ingest", b'{"source": "a", "target": "b"}'),
            (ports[2], "POST", "/v1/traces", b""),
        ]
        connections = [http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE) for port, *_ in asked]
        for connection, (_, *request) in zip(connections, asked, strict=True):
            connection.request(*request)
        for connection in connections:
            with connection.getresponse() as response:
                assert (response.status, response.getheader("retry-after"), response.will_close) == (503, "1", True)
        with grpc.insecure_channel(f"127.0.0.1:{ports[1]}") as channel, pytest.raises(grpc.RpcError) as refused:
            channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")(b"", timeout=PATIENCE)
        assert refused.value.code() == grpc.StatusCode.UNAVAILABLE
        process.terminate()
        assert (process.wait(PATIENCE), "Traceback" in output.read_text()) == (0, False)
        assert verdicts(old, "x") == [409]


def test_a_request_from_just_before_the_takeover_is_answered_after_it(tmp_path):
    ports = free_ports(3)
    with running("serve", log_dir=tmp_path) as old, waiting(tmp_path, ports):
        stop(old, "x")
        connection = http.client.HTTPConnection("127.0.0.1", ports[0], timeout=PATIENCE)
        connection.request("POST", "/ingest", b'{"source": "a", "target": "b", "metadata": {"sessionId": "x"}}')
        assert send(ports[0], "GET", "/health").body["status"] == "waiting"
        end(old, "kill")
        with connection.getresponse() as response:
            assert response.status == 409
        connection.close()
        assert send(ports[0], "GET", "/health").body["steps"] == 2


def test_bad_settings_show_before_the_wait(tmp_path):
    with running("serve", log_dir=tmp_path):
        result = run("serve", "--log-dir", tmp_path, "--watch", tmp_path / "missing")
        assert (result.returncode, "no such folder" in result.stderr) == (2, True)


@pytest.mark.parametrize("sidecar_between", [False, True])
def test_an_older_run_never_comes_back_although_it_was_written_last(tmp_path, sidecar_between):
    with running("serve", log_dir=tmp_path) as old:
        stop(old, "older")
        older = old.run_dir
        with running("serve", "--fresh", log_dir=tmp_path) as fresh:
            stop(fresh, "newer")
            with waiting(tmp_path, free_ports(3)):
                pass
            fresh.stop()
        old.stop()
    os.utime(older, (4e9, 4e9))
    if sidecar_between:
        with running("sidecar", "--keep-runs=1", log_dir=tmp_path):
            assert not older.exists()
    with running("serve", log_dir=tmp_path) as latest:
        assert verdicts(latest, "older", "newer") == [200, 409]


def test_of_two_that_start_together_one_waits(tmp_path):
    flags = ("serve", "--log-dir", tmp_path, "--port=0", "--otlp-grpc-port=0", "--otlp-http-port=0")
    outputs = tmp_path / "one", tmp_path / "two"
    with spawned(outputs[0], *flags), spawned(outputs[1], *flags):
        eventually(lambda: all("Files in" in each.read_text() or "is waiting" in each.read_text() for each in outputs))
        eventually(lambda: sum("Files in" in each.read_text() for each in outputs) == 1)
        assert len(list(tmp_path.glob("agentsonar_logs/run-*"))) == 1
