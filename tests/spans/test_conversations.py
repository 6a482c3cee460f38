import json
import random

import pytest

from engine.content import Digester
from engine.steps import ModelCall, RunEnd, ToolCall, UserTurn
from tests.secret import SECRET
from tests.spans.driver import Driver, agent, chat, message, span, tool

ID = "gen_ai.conversation.id"
ANSWER = "The draft still lacks figures for the northern region, so please revise it."


def turn(name, start, prompt=None, answer="Done.", conversation="c", **fields):
    values = {ID: conversation, "gen_ai.output.messages": message("assistant", answer)}
    if prompt:
        values["gen_ai.input.messages"] = message("user", prompt)
    return agent(name, start, start + 1, values, **fields)


def talk(*turns):
    driver = Driver()
    for one in turns:
        driver.send(one).wait()
    return driver


def test_a_persons_new_prompt_is_a_turn_and_no_handoff():
    driver = talk(turn("a", 0, "Where is my order?"), turn("b", 20, "And my refund?"))
    assert [step.text for step in driver.of(UserTurn)] == [
        *map(Digester(SECRET).prompt, ["Where is my order?", "And my refund?"])
    ]
    assert not driver.edges


@pytest.mark.parametrize(
    ("start", "prompt"), [(20, ANSWER), (20, f"The reviewer says: {ANSWER}"), (1.01, "Something else altogether")]
)
def test_a_prompt_that_was_passed_on_is_a_handoff_and_no_turn(start, prompt):
    driver = talk(turn("a", 0, "Write a report", ANSWER), turn("b", start, prompt))
    assert len(driver.of(UserTurn)) == 1
    assert driver.edges == {("a", "b", "handoff"): 1}


def test_an_applications_carry_on_prompt_is_no_turn():
    driver = talk(*(turn("a", lap * 1.01, f"Carry on, attempt {lap}") for lap in range(5)))
    assert len(driver.of(UserTurn)) == 1


def test_without_prompts_a_restart_from_the_top_after_a_pause_closes_no_cycle():
    driver = Driver()
    for start in range(0, 100, 20):
        root = span("request", start, start + 2)
        driver.send(turn("triage", start, parent=root), turn("billing", start + 1, parent=root), root).wait()
    assert driver.edges == {("triage", "billing", "handoff"): 5}


def test_traces_are_joined_although_their_roots_never_come():
    driver = talk(*(turn("ab"[lap % 2], lap, parent=span("elsewhere", 0, 9)) for lap in range(5)))
    assert driver.edges == {("a", "b", "handoff"): 2, ("b", "a", "handoff"): 2}


def test_spend_and_tools_go_out_at_once_in_the_conversation_that_any_span_named():
    running = agent("a", 0, 99)
    driver = Driver().send(chat(0, 1, {ID: "c"}, parent=running)).send(tool("search", 1, 2, parent=running))
    assert [(step.conversation, step.agent) for step in driver.steps] == [("c", ""), ("c", "")]


def test_an_id_that_comes_only_at_the_end_does_not_split_a_long_run():
    root, driver = span("request", 0, 99, {ID: "c"}), Driver()
    for number in range(10):
        driver.send(chat(number, number + 1, parent=root)).wait()
    driver.send(chat(11, 12, parent=root), root).wait()
    assert {step.conversation for step in driver.steps[:-1]} == {root["traceId"]}
    ends = [(end.conversation, end.earlier_id) for end in driver.of(RunEnd)]
    assert ends == [(root["traceId"], ""), ("c", root["traceId"])]


def test_a_run_that_goes_on_under_its_late_id_ends_there_once():
    root, driver = span("request", 0, 99, {ID: "c"}), Driver()
    driver.send(chat(0, 1, parent=root)).wait().send(chat(2, 3, parent=root), root).wait()
    ends = [(end.conversation, end.earlier_id) for end in driver.of(RunEnd)]
    assert ends == [(root["traceId"], ""), ("c", root["traceId"])]


def test_a_run_is_not_named_late_by_an_id_in_time_or_by_one_of_several():
    root, batch, driver = span("request", 0, 9, {ID: "c"}), span("batch", 0, 9), Driver()
    driver.send(chat(0, 1, parent=root), root, chat(0, 1, parent=batch)).wait()
    driver.send(chat(2, 3, {ID: "one"}, parent=batch), chat(4, 5, {ID: "two"}, parent=batch), batch).wait()
    assert [end.named_late for end in driver.of(RunEnd)] == [False] * 4


def test_sessions_in_one_trace_stay_apart_and_a_callee_joins_its_caller():
    batch, spans = span("batch", 0, 99), []
    for start, session in ((0, "one"), (10, "two")):
        caller = agent("a", start, start + 5, {ID: session}, parent=batch)
        callee = agent("b", start + 1, start + 4, {ID: f"own-{session}"}, parent=caller)
        spans += [chat(start + 2, start + 3, {ID: f"own-{session}"}, parent=callee), callee, caller]
    assert [step.conversation for step in Driver().send(*spans).of(ModelCall)] == ["one", "two"]


def test_a_long_relay_of_traces_in_a_file_loses_no_handoff():
    relay = [turn("ab"[lap % 2], lap, "Carry on") for lap in range(401)]
    assert Driver(live=False).send(*relay).flush().edges == {("a", "b", "handoff"): 200, ("b", "a", "handoff"): 200}


def test_a_backlog_of_a_chat_gives_each_turn_before_its_stated_handoffs():
    spans = []
    for number, topic in enumerate(("refund", "invoice", "parcel")):
        at, common = 30 * number, {"gen_ai.conversation.id": "chat"}
        prompt = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.input.messages": message("user", topic)}
        root = span("invoke_workflow", at, at + 5, common | prompt)
        transfer = {
            "gen_ai.agent.name": "a",
            "gen_ai.transfer.target.name": "b",
            "gen_ai.transfer.mode": "pass_control",
        }
        spans += [tool("transfer_to_b", at + 1, at + 2, common | transfer, parent=root), root]
    assert [type(step).__name__ for step in Driver().send(*spans).steps] == ["Delegation", "UserTurn"] * 2 + [
        "Delegation"
    ]


def test_a_prompt_recorded_as_reprs_is_read_for_the_users_words():
    said = "ChatMessage(role=<MessageRole.{}: 'x'>, additional_kwargs={{}}, blocks=[TextBlock(text='{}')])"
    prompt = json.dumps({"messages": [said.format("SYSTEM", "Be brief."), said.format("USER", "Where is my order?")]})
    driver = talk(chat(0, 1, {ID: "c", "input.value": prompt}))
    assert [step.text for step in driver.of(UserTurn)] == [Digester(SECRET).prompt("Where is my order?")]


def test_a_semantic_kernel_orchestration_is_one_conversation_across_its_traces():
    driver = Driver()
    for start, name in enumerate(["writer", "reviewer", "writer"]):
        values = {"messaging.operation": "process", "messaging.destination": f"{name}_{'ab' * 16}.(default)-A"}
        root = span("agent_runtime process", start, start + 1, values)
        driver.send(agent(name, start, start + 1, parent=root), scope="semantic_kernel.utils.telemetry")
        driver.send(root, scope="agent_runtime InProcessRuntime")
    assert driver.wait().edges == {("writer", "reviewer", "handoff"): 1, ("reviewer", "writer", "handoff"): 1}


def test_in_a_backlog_of_a_chat_each_tool_call_comes_after_its_turn():
    driver = Driver()
    for start, prompt in enumerate(["Where is my order?", "And my refund?", "Can I cancel?"]):
        one = turn("a", start, prompt)
        driver.send(tool("lookup", start + 0.2, start + 0.4, parent=one), one)
    kinds = [type(step) for step in driver.wait().steps if isinstance(step, UserTurn | ToolCall)]
    assert kinds[-4:] == [UserTurn, ToolCall, UserTurn, ToolCall]


def relay(conversation):
    """Three services, each with one agent that is given the previous one's answer."""
    driver = Driver()
    for start, name in enumerate("abc"):
        driver.send(turn(name, start, ANSWER, ANSWER, conversation), service=name).wait()
    return driver


def test_services_that_each_use_a_common_id_are_not_lined_up():
    driver = relay("1")
    assert not driver.edges
    assert [(step.service, step.conversation) for step in driver.of(UserTurn)] == [("a", "1"), ("b", "1"), ("c", "1")]


def test_services_that_share_a_plainly_unique_id_are_lined_up():
    driver = relay("3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c")
    assert (driver.edges, len(driver.of(UserTurn))) == ({("a", "b", "handoff"): 1, ("b", "c", "handoff"): 1}, 1)


@pytest.mark.parametrize("service", ["front", "back"])
def test_a_trace_that_two_services_share_is_a_run_of_both(service):
    root = span("request", 0, 2)
    driver = Driver().send(turn("a", 0, parent=root), service="front").send(turn("b", 1, parent=root), service="back")
    driver.send(root, service="front").wait().send(turn("c", 2), service=service).wait()
    assert driver.edges == {("a", "b", "handoff"): 1, ("b", "c", "handoff"): 1}


def test_a_span_waits_for_a_conversation_id_only_in_a_scope_whose_traces_get_one():
    running = agent("a", 0, 9, {ID: "c"})
    driver = Driver().send(chat(1, 2, parent=running), scope="client").send(running, scope="framework").wait()
    for scope, at_once in (("client", 0), ("batch-job", 1)):
        before = len(driver.steps)
        assert len(driver.send(chat(10, 11), scope=scope).steps) - before == at_once


POLICY = (
    "Refunds are paid to the original payment method within ten working days of the return. "
    "Would you like to see the refund policy for damaged items? I can also look up an order for you."
)


@pytest.mark.parametrize("pause", [0.1, 3, 20])
@pytest.mark.parametrize(
    ("first", "answer", "second"),
    [
        ("How are refunds paid?", POLICY, "Why within ten working days of the return?"),
        ("How are refunds paid?", POLICY, "Can I change the original payment method within ten working days?"),
        ("What is your policy on refunds?", "What is your policy on refunds? None.", "What is your policy on tax?"),
    ],
)
def test_a_follow_up_that_echoes_the_answer_is_a_turn(first, answer, second, pause):
    assert len(talk(turn("a", 0, first, answer), turn("a", 1 + pause, second)).of(UserTurn)) == 2


@pytest.mark.parametrize(
    ("answer", "prompt"),
    [
        (POLICY, "see the refund policy for damaged items"),
        ("Your order has been shipped.", "You say your order has been shipped, but where is the tracking number?"),
    ],
)
def test_a_person_may_quote_the_answer_after_a_pause(answer, prompt):
    assert len(talk(turn("a", 0, "Help me", answer), turn("a", 20, prompt)).of(UserTurn)) == 2
    assert len(talk(turn("a", 0, "Help me", answer), turn("a", 1.1, prompt)).of(UserTurn)) == 1


def test_an_answer_in_a_programs_long_template_is_no_turn_once_the_template_is_known():
    template = "You are given the last draft below. Read it with care, find what is wrong, and write a better one: "
    drafts = [f"Draft {n} says that the {n} region sold most" for n in ("north", "south", "east", "west", "middle")]
    laps = [turn("a", 20 * n, template + drafts[n], drafts[n + 1]) for n in range(4)]
    assert len(talk(*laps).of(UserTurn)) == 1


def round_trip(start, prompt=None, seconds=1):
    root = span("request", start, start + 2 * seconds)
    values = {ID: "c"} | ({"gen_ai.input.messages": message("user", prompt)} if prompt else {})
    first = agent("triage", start, start + seconds, values, parent=root)
    return first, agent("desk", start + seconds, start + 2 * seconds, {ID: "c"}, parent=root), root


def runs(each, live=True):
    driver = Driver(live=live)
    for spans in each:
        driver.send(*spans).wait()
    return driver.flush()


def test_a_person_who_asks_again_takes_a_turn_and_gets_no_handoff():
    driver = runs(round_trip(6 * lap, "Any update?") for lap in range(4))
    assert [step.text for step in driver.of(UserTurn)] == [driver.of(UserTurn)[0].text] * 4
    assert driver.edges == {("triage", "desk", "handoff"): 4}


def test_a_question_that_is_quoted_back_may_be_asked_again():
    question = "Has the parcel for order 1042 left the warehouse in Leeds yet?"
    assert len(talk(*(turn("a", 20 * n, question, f"{question} Not so far.") for n in range(3))).of(UserTurn)) == 3


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(("pause", "turns"), [(30, 4), (0.1, 0), (3, 0)])
def test_without_text_a_long_pause_between_runs_is_a_turn(live, pause, turns):
    driver = runs((round_trip((2 + pause) * lap) for lap in range(5)), live)
    assert [step.text for step in driver.of(UserTurn)] == [0] * turns


def test_without_text_a_turn_comes_with_the_first_span_of_its_run():
    running = agent("triage", 30, 99)
    driver = (
        Driver()
        .send(*round_trip(0))
        .wait()
        .send(chat(30, 31, {ID: "c", "gen_ai.agent.name": "triage"}, parent=running))
    )
    assert [type(step) for step in driver.steps[-2:]] == [UserTurn, ModelCall]


@pytest.mark.parametrize(
    "lap",
    [
        lambda n: agent("ab"[n % 2], 30 * n, 30 * n + 1, {ID: "c"}),
        lambda n: chat(30 * n, 30 * n + 1, {ID: "c"}),
        lambda n: turn("a", 30 * n),
    ],
    ids=["a slow relay", "lone model calls", "answers but no prompts"],
)
def test_a_pause_alone_is_no_turn(lap):
    assert not talk(*map(lap, range(5))).of(UserTurn)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("skew", [25, 300])
@pytest.mark.parametrize("prompt", ["", "Carry on, attempt {}"])
def test_runs_that_alternate_between_clocks_that_differ_stop_passing_for_turns(live, skew, prompt):
    laps = (round_trip(14 * lap + lap % 2 * skew, prompt.format(lap), seconds=7) for lap in range(40))
    assert len(runs(laps, live).of(UserTurn)) <= (4 if live else 1)


def test_runs_that_overlap_explain_the_gaps_between_them_in_a_sorted_file():
    starts = sorted(14 * lap + lap % 2 * 25 for lap in range(40))
    laps = (round_trip(start, f"Carry on, attempt {start}", seconds=7) for start in starts)
    assert len(runs(laps, live=False).of(UserTurn)) <= 4


@pytest.mark.parametrize("seed", range(5))
def test_a_chat_in_a_shuffled_file_keeps_its_turns(seed):
    laps = [round_trip(30 * lap, f"Where is order {lap}?") for lap in range(20)]
    random.Random(seed).shuffle(laps)
    assert len(runs(laps, live=False).of(UserTurn)) == 20
