"""What a run folder holds is never lost because this version cannot read it."""

import json

import pytest

from loopsight.storage.stored_settings import configuration_of
from tests.service import running


@pytest.fixture
def stopped_run(tmp_path):
    with running("serve", "--prevent-cyclic-delegation", log_dir=tmp_path) as service:
        service.ring("ab", 15, sessionId="stopped")
        service.stop()
        return service.run_dir


def rewrite(folder, old, new):
    for name in ("timeline.jsonl", "checkpoint.msgpack"):
        stored = (folder / name).read_bytes()
        assert old in stored
        (folder / name).write_bytes(stored.replace(old, new))


def test_an_unknown_setting_costs_neither_the_run_nor_its_stops(stopped_run, tmp_path):
    rewrite(stopped_run, b"stall_after", b"from_future")
    with running("serve", log_dir=tmp_path) as service:
        assert (service.run_dir, service.ingest("a", "b", sessionId="stopped").status) == (stopped_run, 409)
        assert (service.output.count("from_future"), service.summary()["steps"]) == (1, 31)


def test_settings_are_read_one_by_one():
    unknown = {
        "from_future": 1,
        "warning_threshold": 7,
        "velocity_window": 10**6,
        "stale_window": 5,
        "prevent": ["novel", "tool_chain"],
    }
    stored = {"rules": unknown, "limits": {"novel": 1}, "agents": {"a": unknown}, "changed": unknown, "tools": {}}
    read = configuration_of(stored)
    assert (read.rules.warning_threshold, read.rules.prevent) == (7, ("tool_chain",))
    assert read.agents["a"] == read.changed == {"warning_threshold": 7, "prevent": ["tool_chain"]}


@pytest.mark.parametrize("kept", [0.0, 0.02, 0.5, 0.999])
def test_a_damaged_checkpoint_is_kept_and_the_timeline_stands_in(stopped_run, tmp_path, kept):
    whole = (stopped_run / "checkpoint.msgpack").read_bytes()
    (stopped_run / "checkpoint.msgpack").write_bytes(damaged := whole[: int(kept * len(whole))])
    with running("serve", log_dir=tmp_path) as service:
        assert service.ingest("a", "b", sessionId="stopped").status == 409
        service.stop()
    assert (stopped_run / "checkpoint.msgpack.unreadable-1").read_bytes() == damaged


def test_a_run_of_which_nothing_can_be_read_is_left_as_it_is(stopped_run, tmp_path):
    rewrite(stopped_run, b"session_id", b"session\xff\xff\xff")
    before = {path.name: path.read_bytes() for path in stopped_run.iterdir()}
    with running("serve", log_dir=tmp_path) as service:
        service.ingest("a", "b")
        service.stop()
        assert (service.run_dir != stopped_run, "left as it is" in service.output) == (True, True)
    assert {path.name: path.read_bytes() for path in stopped_run.iterdir()} == before


def test_steps_with_digests_of_64_bits_can_be_checkpointed(tmp_path):
    content = dict.fromkeys(("arguments", "result", "result_shape", "result_size"), 2**64 - 1)
    common = {"time": 1.8e9, "service": "s", "conversation": "c", "agent": "a", "content": content}
    steps = [
        *(common | {"kind": "tool", "tool": "t", "failed": failed, "time": 1.8e9 + failed} for failed in (False, True)),
        common | {"kind": "delegation", "target": "b", "call": True},
        common | {"kind": "user", "text": 2**64 - 1},
    ]
    record = {"eventName": "loopsight.steps", "body": {"stringValue": json.dumps(steps)}}
    with running("serve", log_dir=tmp_path) as service:
        assert service.post("/v1/logs", {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}).status == 200
        assert (service.stop(), "Fault" in service.output) == (0, False)
        (service.run_dir / "timeline.jsonl").unlink()
    with running("serve", log_dir=tmp_path) as service:
        assert service.summary()["steps"] == 4
