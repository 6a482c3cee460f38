import os

import msgspec

from engine.steps import ToolCall
from otel_receiver.coverage import Coverage
from otel_receiver.entries import Positions
from otel_receiver.sessions.watch import Watcher, file, watcher
from otel_receiver.watch_memory import WatchMemory
from tests.inputs.builders import T0, Sink, claude_lap, claw_lap, iso, jsonl
from tests.secret import SECRET
from tests.service import run


class Watched(Sink):
    def __init__(self, folder, positions=None):
        super().__init__()
        self.watcher = Watcher([folder], Coverage(), WatchMemory(positions or {}), SECRET)
        self.now = T0

    def poll(self, times=1):
        """The times of all tool calls so far."""
        for _ in range(times):
            self.now += 1
            if read := self.watcher.poll(self.now):
                self.steps += read.steps
        return [int(call.time - T0) for call in self.of(ToolCall)]


def laps(*times):
    return jsonl(entry for at in times for entry in claude_lap(at))


def write(path, text, mode="a", at=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as stream:
        stream.write(text)
    os.utime(path, (T0 + at, T0 + at))


def test_a_line_counts_when_it_is_whole(tmp_path):
    watched, text = Watched(tmp_path), laps(1, 2, 3)
    for start in range(0, len(text), 97):
        write(tmp_path / "new" / "s.jsonl", text[start : start + 97])
        watched.poll()
    assert watched.poll() == [1, 2, 3]
    assert watched.usage() == (3, 300, 30)
    assert watched.watcher.counts.dropped == 0


def test_history_is_not_replayed(tmp_path):
    write(tmp_path / "active.jsonl", laps(-5000, -4000, -20))
    write(tmp_path / "idle.jsonl", jsonl([{"type": "session", "id": "named"}, *claw_lap(-3000)]), at=-3000)
    watched = Watched(tmp_path)
    assert watched.poll() == [-19]
    write(tmp_path / "idle.jsonl", jsonl(claw_lap(2)))
    write(tmp_path / "restored.jsonl", laps(-9000), at=-9000)
    fork = {"type": "session", "id": "fork", "timestamp": iso(0), "parentSession": "named"}
    write(tmp_path / "fork.jsonl", jsonl([fork, *claw_lap(-3000)]))
    assert watched.poll() == [-19, 2]
    assert watched.of(ToolCall)[-1].conversation == "named"


def test_rotation_truncation_and_rewriting(tmp_path):
    path, watched = tmp_path / "s.jsonl", Watched(tmp_path)
    write(path, laps(-5000, 1))
    watched.poll()
    write(path, laps(2))
    path.rename(tmp_path / "s.jsonl.1")
    write(path, laps(3, 4))
    assert watched.poll() == [1, 2, 3, 4]
    write(path, laps(5), "w")
    assert watched.poll()[4:] == [5]
    write(path, laps(6, 7, 8), "w")
    assert watched.poll()[5:] == [6, 7, 8]
    write(tmp_path / "copy", laps(-5000, 6, 7, 8, 9))
    (tmp_path / "copy").replace(path)
    assert watched.poll(3)[8:] == [9]


def test_a_restart_carries_on_in_the_middle_of_a_call(tmp_path):
    path, before = tmp_path / "s.jsonl", Watched(tmp_path)
    call, result = claude_lap(2)
    write(path, laps(1) + jsonl([call]))
    assert before.poll() == [1]
    write(path, jsonl([result]) + laps(3))
    after = Watched(tmp_path, msgspec.json.decode(msgspec.json.encode(before.watcher.positions), type=Positions))
    assert after.poll() == [2, 3]
    assert after.usage()[0] == 1


def test_a_restart_reads_all_that_a_followed_file_gained_however_long_it_took(tmp_path):
    path, before = tmp_path / "s.jsonl", Watched(tmp_path)
    write(path, laps(1))
    before.poll()
    write(path, laps(2), at=2)
    after = Watched(tmp_path, before.watcher.positions)
    after.now += 3600
    assert after.poll() == [2]


def test_a_restart_in_the_midst_of_history_does_not_count_the_rest_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "BYTES_PER_POLL", len(laps(-5000)))
    write(tmp_path / "s.jsonl", laps(-5000, -4000, -3000, 1))
    before = Watched(tmp_path)
    assert before.poll(2) == []
    assert Watched(tmp_path, before.watcher.positions).poll(5) == [1]


def test_a_call_that_was_open_in_an_idle_file_gets_its_result(tmp_path):
    call, result = claude_lap(-3000)
    write(tmp_path / "s.jsonl", laps(-4000) + jsonl([call]), at=-3000)
    watched = Watched(tmp_path)
    assert watched.poll() == []
    write(tmp_path / "s.jsonl", jsonl([result | {"timestamp": iso(2)}]))
    assert watched.poll() == [2]


def test_bad_lines_and_other_files_do_no_harm(tmp_path, caplog):
    watched = Watched(tmp_path)
    write(tmp_path / "other.jsonl", '{"a": 1}\nnonsense\n' * 200)
    write(tmp_path / "s.jsonl", laps(1) + "SECRET\n" + laps(2))
    assert watched.poll() == [1, 2]
    assert watched.watcher.counts.dropped == len(caplog.records) == 1
    assert "SECRET" not in caplog.text


def test_a_poll_does_a_bounded_share_of_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "ENTRIES_PER_POLL", 10)
    monkeypatch.setattr(watcher, "BYTES_PER_POLL", len(laps(100, 101)))
    for number in range(100, 130):
        write(tmp_path / f"{number}.jsonl", laps(number))
    watched = Watched(tmp_path)
    assert len(watched.poll()) == 2
    assert sorted(watched.poll(20)) == list(range(100, 130))


def test_a_missing_folder_is_an_error_before_a_run_folder_is_made(tmp_path):
    result = run("serve", "--port=0", "--otlp-grpc-port=0", "--otlp-http-port=0", "--watch=missing", cwd=tmp_path)
    assert (result.returncode, "--watch missing: no such folder" in result.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_a_session_is_known_by_its_start_however_it_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "BACKLOG_BYTES", 40_000)
    housekeeping = jsonl([{"type": "progress"}])
    write(tmp_path / "s.jsonl", housekeeping * 500 + laps(-9000) + housekeeping * 3000)
    watched = Watched(tmp_path)
    watched.poll(3)
    write(tmp_path / "s.jsonl", laps(1, 2))
    assert watched.poll() == [1, 2]
