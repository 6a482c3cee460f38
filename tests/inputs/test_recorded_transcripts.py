"""The sessions that the real programs wrote give their true totals and verdicts, whole and while they grow."""

import json
import random

import pytest

from otel_receiver.scalars import time_of
from tests.inputs.restarts import DATA, ENDINGS, Restartable, lines_of
from tests.inputs.sessions import summary_of

TRUTHS = [
    pytest.param(path, id=f"{program}-{path.name.partition('.')[0]}")
    for program in ("claude", "codex", "gemini", "openclaw")
    for path in sorted((DATA / "recordings" / program).glob("*.transcript.truth.json"))
]
LINES_PER_POLL = 7
RESTARTS = 3


def case(path):
    truth = json.loads(path.read_text())
    return truth, path.parent / truth["files"][0]


def as_written(folder):
    """Each line with its time and its file. A line without a time follows the one before it at once."""
    lines = []
    for path in sorted(folder.rglob("*.jsonl.gz")):
        stamps = [(written_at(json.loads(line)), line) for line in lines_of(path)]
        written = next((time for time, _ in stamps if time), 0.0)
        for time, line in stamps:
            written = max(written, time)
            lines.append((written, str(path.relative_to(folder).with_suffix("")), line))
    return sorted(lines, key=lambda line: line[0])


def written_at(entry):
    return max(time_of(each.get("timestamp")) for each in [entry, *entry.get("toolCalls", ())]) or time_of(
        entry.get("ts")
    )


@pytest.mark.parametrize("path", TRUTHS)
def test_whole(path, capsys):
    truth, folder = case(path)
    summary = summary_of(folder, capsys)
    totals = {
        "conversations": summary["conversation_count"],
        "model_calls": summary["llm_calls"],
        "tool_calls": sum(summary["tool_calls"].values()),
        "delegations": sum(edge["count"] for edge in summary["delegations"]),
        "input_tokens": summary["input_tokens"],
        "output_tokens": summary["output_tokens"],
    }
    assert {key: truth.get(key, total) for key, total in totals.items()} == totals
    kinds = {alert["failure_class"] for alert in summary["alerts"]}
    assert bool(kinds) == (truth["expect"] == "alarm")
    # An alert names the findings that it covers.
    covered = [line.lower() for alert in summary["alerts"] for line in alert["evidence"].get("covers", ())]
    if kind := truth.get("kind"):
        assert kind in kinds or any(line.startswith(kind.replace("_", " ")) for line in covered)


@pytest.mark.parametrize("restarts", [0, RESTARTS])
@pytest.mark.parametrize("path", TRUTHS)
def test_watched(path, restarts, tmp_path, capsys):
    _, folder = case(path)
    lines = as_written(folder)
    polls = range(0, len(lines), LINES_PER_POLL)
    cuts = dict(zip(random.Random(path.name).sample(polls, restarts), ENDINGS[:2] * restarts, strict=False))
    with Restartable(tmp_path, lines[0][0]) as service:
        service.follow_transcripts()
        for start in polls:
            for _, name, line in lines[start : start + LINES_PER_POLL]:
                service.send(name, line)
            service.tick(0.5)
            if start in cuts:
                service.restart(cuts[start])
        outcome = service.outcome()
    summary = summary_of(folder, capsys)
    for key in ("llm_calls", "input_tokens", "output_tokens", "tool_calls"):
        assert outcome[key] == summary[key]
    assert outcome["edges"] == sorted((row["source"], row["target"], row["count"]) for row in summary["delegations"])
    keys = ("conversation_id", "failure_class", "severity", "coordination_fingerprint")
    assert outcome["alerts"] == sorted(str([alert[key] for key in keys]) for alert in summary["alerts"])


@pytest.mark.parametrize("program", ["claude", "codex", "gemini"])
def test_a_loop_is_caught_while_it_runs(program, tmp_path):
    lines = as_written(DATA / "recordings" / program / "loop_same-detail.transcript")
    with Restartable(tmp_path, lines[0][0]) as service:
        service.follow_transcripts()
        for _, name, line in lines[: len(lines) // 2]:
            service.send(name, line)
        (alert,) = service.outcome()["alerts"]
    assert "redundant_work" in alert
