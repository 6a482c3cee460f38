"""Each recording of a real coding agent gives its truth: from files, live however it is batched, and over loopback."""

import asyncio
import json
import random
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import msgspec
import pytest

from engine.inputs import Configuration
from engine.steps import Delegation, ModelCall, Return, UserTurn
from exporters.summary import summarize
from loopsight.runtime.analysis import Analysis
from loopsight.runtime.faults import Faults
from loopsight.runtime.prices import Pricer
from otel_receiver.receiver import Receiver
from otel_receiver.spans import AttributeNames
from otel_receiver.stored_steps import decode_steps
from tests.inputs.builders import Sink
from tests.inputs.restarts import DATA, ENDINGS, SETTLE_SECONDS, Restartable, lines_of
from tests.inputs.test_log_events import assert_balanced
from tests.secret import SECRET
from tests.service import eventually, running, send

RECORDINGS = DATA / "recordings"
TRUTHS = {
    f"{path.parent.name}/{path.name.removesuffix('.otlp.truth.json')}": json.loads(path.read_text())
    for path in sorted(RECORDINGS.glob("*/*.otlp.truth.json"))
}
WITH_BOTH = [name for name, truth in TRUTHS.items() if len(truth["files"]) == 2 and not name.startswith("openclaw")]
OTHER_KINDS = {
    # The task repeats, which says more than that the edge does.
    "claude/respawn-detail": "redundant_work",
    "codex/respawn-default": "redundant_work",
    # Only the tool's name is exported.
    "opencode/loop_same-default": "tool_chain",
}
"""The truth's `kind` is that of the script, and these runs show another."""
LAYOUTS = {
    "logs": ("resourceLogs", "scopeLogs", "logRecords"),
    "traces": ("resourceSpans", "scopeSpans", "spans"),
}
EXPORT_SECONDS = 5.0
PRICER = Pricer({})


class Export(NamedTuple):
    time: float
    signal: str
    body: bytes


@cache
def records_of(name):
    """Each log record and span as its time, its signal, and a resource that holds it alone, in the order recorded."""
    records = []
    for file in TRUTHS[name]["files"]:
        signal = file.split(".")[1]
        top, middle, items = LAYOUTS[signal]
        for line in lines_of((RECORDINGS / name).parent / file):
            for resource in json.loads(line)[top]:
                for scope in resource[middle]:
                    for item in scope[items]:
                        stamps = (item.get(key) for key in ("endTimeUnixNano", "timeUnixNano", "observedTimeUnixNano"))
                        time = int(next(filter(None, stamps))) / 1e9
                        records.append((time, signal, resource | {middle: [scope | {items: [item]}]}))
    return records


def export(time, signal, resources):
    return Export(time, signal, json.dumps({LAYOUTS[signal][0]: resources}).encode())


def exported(name, interval=EXPORT_SECONDS, late="", signals=tuple(LAYOUTS)):
    """As exporters send it that each keep their own beat. The `late` signal is one interval behind."""
    batches = defaultdict(list)
    for time, signal, resource in records_of(name):
        if signal in signals:
            beat = (time + 0.4 * interval * (signal == "logs")) // interval + 1 + (signal == late)
            batches[beat * interval, signal].append(resource)
    return [export(*key, resources) for key, resources in sorted(batches.items())]


def split_anywhere(name, chance):
    """Each signal keeps its recorded order, and is cut at any record."""
    exports = []
    for signal in LAYOUTS:
        records, sent = [record for record in records_of(name) if record[1] == signal], 0.0
        while records:
            size = chance.randint(1, 40)
            batch, records = records[:size], records[size:]
            sent = max(sent, *(time + chance.uniform(0, 1) for time, _, _ in batch))
            exports.append(export(sent, signal, [resource for _, _, resource in batch]))
    return sorted(exports, key=lambda each: each.time)


def summary_of(views, now):
    return msgspec.to_builtins(asyncio.run(summarize(views, now, "")))


def analyzed(exports):
    analysis = Analysis(Configuration(), PRICER, Faults())
    receiver = Receiver(analysis.consume, AttributeNames(), SECRET, live=False)
    for _, signal, body in exports:
        receiver.accept(signal, body, "json", 0.0)
    receiver.flush()
    analysis.replay.finish()
    return summary_of(analysis.replay.engine.views, analysis.replay.head.now)


def files_of(name):
    folder, files = (RECORDINGS / name).parent, TRUTHS[name]["files"]
    return [Export(0.0, file.split(".")[1], line) for file in files for line in lines_of(folder / file)]


def served(exports, folder, restarts=(), settle=SETTLE_SECONDS):
    """The summary while the service still runs, so nothing is flushed. After a restart the last export comes again."""
    with Restartable(folder, exports[0].time) as service:
        for index, (time, signal, body) in enumerate(exports):
            service.wait(time - exports[max(index - 1, 0)].time)
            service.send(f"/v1/{signal}", body)
            if index in restarts:
                service.restart(ENDINGS[index % 2])
                service.send(f"/v1/{signal}", body)
        service.wait(settle)
        assert not service.faults.by_part
        return msgspec.to_builtins(service.complete(summarize(service.run.views, service.now, "")))


def totals(summary):
    return {
        "conversations": summary["conversation_count"],
        "model_calls": summary["llm_calls"],
        "tool_calls": sum(summary["tool_calls"].values()),
        "delegations": sum(edge["count"] for edge in summary["delegations"]),
        "input_tokens": summary["input_tokens"],
        "output_tokens": summary["output_tokens"],
        "usd": round(summary["usd"] or 0, 6),
    }


def kinds(summary):
    return {alert["failure_class"] for alert in summary["alerts"]}


def expected_kinds(name):
    return {OTHER_KINDS.get(name, TRUTHS[name]["kind"])} if TRUTHS[name]["expect"] == "alarm" else set()


@cache
def from_files(name):
    return analyzed(files_of(name))


def assert_as_from_files(summary, name):
    assert (totals(summary), kinds(summary)) == (totals(from_files(name)), expected_kinds(name))


def steps_of(name):
    sink = Sink(live=False)
    for _, signal, body in files_of(name):
        sink.receiver.accept(signal, body, "json", 0.0)
    sink.receiver.flush()
    assert_balanced(sink)
    return sink


@pytest.mark.parametrize("name", TRUTHS)
def test_from_files_in_either_order_and_twice(name):
    stated = {key: TRUTHS[name][key] for key in totals(from_files(name)) if key in TRUTHS[name]}
    assert totals(from_files(name)).items() >= stated.items()
    assert kinds(from_files(name)) == expected_kinds(name)
    assert_as_from_files(analyzed(sorted(files_of(name), key=lambda each: each.signal == "logs") * 2), name)


@pytest.mark.parametrize("name", TRUTHS)
def test_live_at_the_exporters_interval(name, tmp_path):
    assert_as_from_files(served(exported(name), tmp_path), name)


@pytest.mark.parametrize("late", LAYOUTS)
@pytest.mark.parametrize("name", WITH_BOTH)
def test_live_with_one_signal_an_interval_behind(name, late, tmp_path):
    assert_as_from_files(served(exported(name, late=late), tmp_path), name)


@pytest.mark.parametrize("name", TRUTHS)
def test_live_split_anywhere_with_restarts(name, tmp_path):
    exports = split_anywhere(name, chance := random.Random(name))
    restarts = {chance.randrange(len(exports)) for _ in range(2)}
    assert_as_from_files(served(exports, tmp_path, restarts), name)


@pytest.mark.parametrize("name", WITH_BOTH)
def test_logs_that_come_after_their_spans_have_counted_add_only_what_those_lacked(name, tmp_path):
    spans, events = (exported(name, signals=(signal,)) for signal in ("traces", "logs"))
    exports = spans + [each._replace(time=spans[-1].time + 20) for each in events]
    summary, expected = totals(served(exports, tmp_path)), totals(from_files(name))
    # What was counted stays in its conversation and at its price.
    keys = ("model_calls", "tool_calls", "delegations", "input_tokens", "output_tokens")
    assert [summary[key] for key in keys] == [expected[key] for key in keys]


NOT_IN_SPANS = {
    "gemini/healthy-default": ("input_tokens", "output_tokens", "usd"),
    "gemini/fanout-detail": ("output_tokens", "usd"),
    "gemini/loop_same-detail": ("output_tokens", "usd"),
    "opencode/fanout-default": ("conversations",),
}


@pytest.mark.parametrize("signal", LAYOUTS)
@pytest.mark.parametrize("name", WITH_BOTH)
def test_one_signal_alone(name, signal, tmp_path):
    summary = served(exported(name, signals=(signal,)), tmp_path)
    found, expected = totals(summary), totals(from_files(name))
    if signal == "logs" and name.startswith("opencode"):
        expected = dict.fromkeys(expected, 0)
    else:
        assert bool(kinds(summary)) == bool(expected_kinds(name))
    for key in NOT_IN_SPANS.get(name, ()) if signal == "traces" else ():
        del found[key], expected[key]
    assert found == expected


@pytest.mark.parametrize("name", [name for name, truth in TRUTHS.items() if truth["expect"] == "alarm"])
def test_a_loop_is_caught_while_it_runs(name, tmp_path):
    exports = exported(name, interval=0.25)
    # The last sixth of the records never comes.
    sizes = [len(json.loads(each.body)[LAYOUTS[each.signal][0]]) for each in exports]
    while 6 * sum(sizes[: len(exports)]) > 5 * sum(sizes):
        exports.pop()
    assert kinds(served(exports, tmp_path))


def test_all_of_them_over_loopback():
    exports = sorted((each for name in TRUTHS for each in exported(name)), key=lambda each: each.time)
    with running("serve") as service:
        for _, signal, body in exports:
            assert send(service.http_port, "POST", f"/v1/{signal}", body).status == 200
        eventually(lambda: not any(service.summary()["health"][f"{kind}_waiting"] for kind in ("spans", "logs")))
        summary = service.summary()
    each = [totals(from_files(name)) for name in TRUTHS]
    assert totals(summary) == pytest.approx({key: sum(one[key] for one in each) for key in each[0]})

    def alerts(summary):
        return {(alert["conversation_id"], alert["failure_class"]) for alert in summary["alerts"]}

    assert alerts(summary) == {alert for name in TRUTHS for alert in alerts(from_files(name))}


@pytest.mark.parametrize("name", TRUTHS)
def test_the_person_spoke_once_and_each_call_names_its_provider(name):
    sink = steps_of(name)
    # OpenClaw says of a subagent's run too that a user began it.
    assert len(sink.of(UserTurn)) == (not name.startswith("openclaw"))
    assert all(call.provider for call in sink.of(ModelCall) if call.input_tokens)


@pytest.mark.parametrize("name", [name for name, truth in TRUTHS.items() if truth.get("delegations")])
def test_each_subagent_is_an_instance_and_its_call_returns(name):
    sink = steps_of(name)
    started = [call for call in sink.of(Delegation) if not call.failed]
    assert len({getattr(step, "instance", "") for step in sink.steps} - {""}) == len(started)
    assert sorted(end.target for end in sink.of(Return)) == sorted(call.target for call in started if call.running)


ODD_VALUES = [
    *({"stringValue": text} for text in ("", "{}", "[[]]", '{"status": [1], "content": [1], "output": 1}', "x" * 999)),
    {"intValue": "-1"},
    {"intValue": str(2**62)},
    {"doubleValue": 0.5},
    {"boolValue": True},
    {"arrayValue": {"values": [{"intValue": "1"}]}},
    {"kvlistValue": {}},
    {},
]


@pytest.mark.parametrize("name", TRUTHS)
def test_odd_values_in_any_attribute_cause_no_error(name):
    chance, sink = random.Random(name), Sink()

    def spoiled(fields):
        is_spoiled = "key" in fields and chance.random() < 0.1
        return fields | {"value": chance.choice(ODD_VALUES)} if is_spoiled else fields

    for time, _, body in exported(name):
        sink.send(json.loads(body, object_hook=spoiled), time)
    sink.receiver.advance(time + 60)
    assert_balanced(sink)
    assert sink.receiver.health()["spans_errors"] == sink.receiver.health()["logs_errors"] == 0
    assert len(decode_steps(msgspec.json.encode(sink.steps))) == len(sink.steps)


def test_openclaws_total_costs_what_its_calls_did():
    assert totals(from_files("openclaw/loop_same-detail-chat")) == totals(from_files("claude/loop_same-detail"))


@pytest.mark.parametrize(
    ("name", "remedies"),
    [
        ("claude/healthy-default", {"tool arguments": "OTEL_LOG_TOOL_DETAILS=1"}),
        ("claude/healthy-spans", {}),
        ("codex/healthy-detail-gpt55", {}),
        ("gemini/healthy-default", {}),
        ("openclaw/healthy-default", {"token counts": "update OpenClaw", "tool arguments": "captureContent"}),
        ("opencode/healthy-detail", {}),
        ("opencode/loop_same-default", dict.fromkeys(("token counts", "tool arguments"), "experimental.openTelemetry")),
    ],
)
def test_what_is_missing_is_said_with_its_setting(name, remedies):
    (service,) = steps_of(name).receiver.coverage.report()
    assert len(service.dialects) == 1
    assert [gap.what for gap in service.missing if remedies.get(gap.what, "?") in gap.remedy] == list(remedies)
    assert len(service.missing) == len(remedies)
