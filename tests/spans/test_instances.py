"""Copies of an agent are told apart, and one agent that goes round in a loop never is."""

from collections import defaultdict

import pytest

from engine.steps import Delegation, ModelCall, Return, ToolCall
from tests.spans.driver import NAMES, Driver, agent, capture, chat, span, tool
from tests.spans.test_captures import slowly

WORKER = {"gen_ai.agent.name": "worker"}
MODES = pytest.mark.parametrize("live", [False, True])


def work(parent, start, label, laps=3, values=WORKER):
    """Its model calls and its tool are all named by `label`."""
    spans = []
    for at in range(laps):
        spans.append(
            chat(start + 2 * at, start + 2 * at + 1.5, values | {"gen_ai.request.model": label}, parent=parent)
        )
        spans.append(tool(label, start + 2 * at + 1.5, start + 2 * at + 2, values, parent=parent))
    return spans


def called(caller, start, label, task):
    call = tool("ask", start, start + 6, {"gen_ai.tool.call.arguments": task}, parent=caller)
    turn = agent("worker", start, start + 6, parent=call)
    return [*work(turn, start, label), turn, call]


def run(spans, live, **where):
    driver = Driver(live=live)
    for one in sorted(spans, key=lambda one: int(one["endTimeUnixNano"])):
        driver.send(one, **where).wait(0.5)
    return driver.flush()


def instances(driver):
    found = defaultdict(set)
    for step in driver.of(ModelCall | ToolCall):
        found[step.tool if type(step) is ToolCall else step.model].add(step.instance)
    return found


def assert_apart(found, labels):
    assert [len(found[label]) for label in labels] == [1] * len(labels)
    assert len(set.union(*(found[label] for label in labels))) == len(labels)


@MODES
@pytest.mark.parametrize("values", [WORKER, {}])
def test_copies_that_work_side_by_side_are_apart(live, values):
    root, spans = span("request", 0, 9), []
    for at, label in enumerate("abc"):
        turn = agent("worker", at / 10, at / 10 + 6, parent=root)
        spans += [*work(turn, at / 10, label, values=values), turn]
    assert_apart(instances(run([*spans, root], live)), "abc")


@MODES
def test_branches_of_a_graph_are_apart_although_each_step_has_its_own_node(live):
    root, spans = span("graph", 0, 9), []
    for at, label in enumerate("abc"):
        for step, one in enumerate(work(root, at / 10, label, values={})):
            one["parentSpanId"] = span("node", 0, 0)["spanId"]
            namespace = {"stringValue": f"worker:{label}|{('model', 'tools')[step % 2]}:{step}"}
            key = "traceloop.association.properties.langgraph_checkpoint_ns"
            spans.append(one | {"attributes": [*one["attributes"], {"key": key, "value": namespace}]})
    assert_apart(instances(run(spans, live, scope="opentelemetry.instrumentation.langchain")), "abc")


@MODES
def test_a_subagent_is_a_new_instance_for_each_new_task(live):
    boss = agent("boss", 0, 99)
    spans = [chat(0, 1, {"gen_ai.agent.name": "boss"}, parent=boss), boss]
    for at, (label, task) in enumerate(zip("abcde", ["one", "two", "two", "two", "two"], strict=True)):
        spans += called(boss, 1 + 10 * at, label, task)
    driver = run(spans, live)
    found = instances(driver)
    assert_apart(found, "abc")
    assert found["c"] == found["d"] == found["e"]
    assert {step.instance for step in driver.steps if step.agent == "boss"} == {""}


@MODES
def test_a_delegation_has_the_instance_of_its_caller(live):
    root, spans = span("request", 0, 20), []
    for at, label in enumerate("ab"):
        turn = agent("worker", at / 10, 15, parent=root)
        values = WORKER | {"gen_ai.transfer.target.name": label, "gen_ai.transfer.mode": "call"}
        spans += [*work(turn, at / 10, label), tool("delegate", 7, 9, values, parent=turn), turn]
    driver = run([*spans, root], live)
    found = instances(driver)
    assert {step.target: {step.instance} for step in driver.of(Delegation)} == found
    assert_apart(found, "ab")


@MODES
@pytest.mark.parametrize("around", ["workflow", "agent", "nothing"])
def test_an_agent_with_a_span_or_a_trace_for_each_lap_is_one(live, around):
    outer = {"workflow": span("request", 0, 99), "agent": agent("loop", 0, 99), "nothing": None}[around]
    spans = [outer] if outer else []
    for lap in range(10):
        turn = agent("worker", 4 * lap, 4 * lap + 4, {"gen_ai.conversation.id": "c"}, parent=outer)
        spans += [*work(turn, 4 * lap, "a", laps=2), turn]
    assert instances(run(spans, live)) == {"a": {""}}


@MODES
def test_an_agent_that_calls_itself_again_and_again_stays_one(live):
    top = agent("worker", 0, 99)
    spans = [top]
    for lap in range(5):
        spans += [*work(top, 10 * lap, "top", laps=1), *called(top, 10 * lap + 2, "inner", f"task {lap}")]
    assert instances(run(spans, live))["top"] == {""}


@MODES
@pytest.mark.parametrize("skew", [25, 300])
def test_calls_of_one_agent_on_hosts_whose_clocks_differ_are_one_instance(live, skew):
    turn, driver = agent("worker", 0, 999), Driver(live=live)
    for lap in range(40):
        driver.send(*work(turn, 2 * lap + lap % 2 * skew, "a", laps=1)).wait()
    assert instances(driver.send(turn).flush()) == {"a": {""}}


@MODES
def test_clocks_that_differ_split_an_agent_with_a_span_for_each_lap_in_two_at_worst(live):
    root, driver = span("request", 0, 999), Driver(live=live)
    for lap in range(40):
        start = 2 * lap + lap % 2 * 25
        turn = agent("worker", start, start + 2, parent=root)
        driver.send(*work(turn, start, "a", laps=1), turn).wait()
    assert len(instances(driver.flush())["a"]) <= 2


@pytest.mark.parametrize("name", [name for name in NAMES if "loop" in name or "laps" in name])
def test_no_captured_loop_is_split(name):
    requests, _ = capture(name)
    for driver in (Driver(live=False).post(*requests).flush(), slowly(requests)):
        found = {step.instance for step in driver.of(ModelCall | ToolCall | Delegation)}
        # A callee's first task is new.
        assert found <= ({"", "1.0"} if "delegate" in name else {""})


def test_a_call_to_a_subagent_comes_before_its_work_if_the_caller_goes_on_meanwhile():
    boss = agent("boss", 0, 20)
    turn = agent("worker", 1, 7, parent=boss)
    steps = run([*work(turn, 1, "a"), turn, *work(boss, 2, "poll", values={}), boss], live=False).steps
    assert (type(steps[0]), steps[0].agent, steps[0].target, steps[0].running) == (Delegation, "boss", "worker", True)
    assert [step.target for step in steps if type(step) is Return] == ["worker"]


@MODES
def test_the_receipt_of_a_tool_that_launches_a_subagent_is_not_its_answer(live):
    boss = agent("boss", 0, 20)
    values = {"gen_ai.tool.call.arguments": "Find it", "gen_ai.tool.call.result": "Started"}
    launch = tool("spawn", 1, 1.1, values, parent=boss)
    driver = run([launch, agent("worker", 1, 7, parent=launch), boss], live)
    (call,), (end,) = driver.of(Delegation), driver.of(Return)
    assert (call.running, end.time - call.time) == (True, pytest.approx(6))
    assert end.content.arguments and not end.content.result
