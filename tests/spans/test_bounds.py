import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.steps import MAX_NAME_LENGTH, Step
from otel_receiver.dialects import DIALECTS, conventions, crewai
from otel_receiver.spans import forest, tree
from otel_receiver.spans.infer import scheduler
from otel_receiver.spans.read import reader
from tests.spans.driver import Driver, agent, chat, request, span, tool

_KEYS = sorted(
    {key for table in (conventions.ATTRIBUTES, *(d.attributes for d in DIALECTS)) for k in table.values() for key in k}
)
_TEXTS = ["", "a", "b", "x" * 999, "{", "[]", "[[1]]", '{"role":[]}', '{"tool_call_id":1,"output":{}}', "transfer_to_a"]
_ids = st.sampled_from(["", "01", "02", "03", "04", "05"])
_spans = st.builds(
    lambda operation, values, name, times, ids: (
        span(name, *times, {"gen_ai.operation.name": operation, **values})
        | dict(zip(("traceId", "spanId", "parentSpanId"), ids, strict=True))
    ),
    st.sampled_from(["invoke_agent", "chat", "execute_tool", "task", "other"]),
    st.dictionaries(st.sampled_from(_KEYS), st.sampled_from([*_TEXTS, 0, 7, -1, 0.5, True]), max_size=12),
    st.sampled_from([*_TEXTS, "handoff to " + "y" * 999]),
    st.tuples(st.integers(0, 5), st.integers(0, 5)),
    st.tuples(st.sampled_from(["", "aa", "aa", "bb"]), _ids, _ids),
)
_scopes = st.sampled_from(["app", "loopsight", *(scope for dialect in DIALECTS for scope in dialect.scopes)])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.lists(_spans, max_size=6), _scopes, st.booleans()), max_size=6), st.booleans())
def test_every_span_is_accounted_for_and_every_step_is_valid(batches, live):
    driver = Driver(live=live)
    counts, sent = driver.mapper.counts, 0
    for spans, scope, pause in batches:
        sent += len(spans)
        driver.post(request(spans, scope)).wait(2 * pause * live)
        assert sent == counts.received
        assert sent == counts.mapped + counts.ignored + counts.duplicate + counts.waiting + counts.dropped
    driver.flush()
    assert (counts.waiting, counts.errors) == (0, 0)
    assert sent == counts.mapped + counts.ignored + counts.duplicate + counts.dropped
    for step in msgspec.json.decode(msgspec.json.encode(driver.steps), type=list[Step]):
        values = msgspec.structs.astuple(step)
        assert all(len(value) <= MAX_NAME_LENGTH for value in values if isinstance(value, str))
        assert all(value >= 0 for value in values if isinstance(value, int | float))


def test_a_loop_is_mapped_in_a_flood_of_orphans(monkeypatch):
    monkeypatch.setattr(forest, "MAX_SPANS", 300)
    root, driver = span("job", 0, 999), Driver()
    driver.send(agent("a", 0, 1, parent=root), agent("b", 1, 2, parent=root))
    for lap in range(2, 11):
        driver.send(*(agent(f"noise {lap} {n}", 0, 1, parent=span("lost", 0, 1)) for n in range(200))).wait()
        driver.send(agent("ab"[lap % 2], lap, lap + 1, parent=root))
    assert driver.wait().edges == {("a", "b", "handoff"): 5, ("b", "a", "handoff"): 5}
    assert driver.mapper.counts.evicted > 1700


def test_finished_traces_make_room_first_and_stay_duplicates(monkeypatch):
    monkeypatch.setattr(forest, "MAX_SPANS", 300)
    root, finished = span("job", 0, 999), [chat(0, 1) for _ in range(500)]
    driver = Driver().send(agent("a", 0, 1, parent=root)).send(*finished).wait().send(*finished)
    assert driver.send(agent("b", 1, 2, parent=root)).wait().edges == {("a", "b", "handoff"): 1}
    assert (driver.totals["llm_calls"], driver.mapper.counts.evicted) == (500, 0)


def test_an_endless_trace_is_cut_back_and_loses_no_handoff(monkeypatch):
    monkeypatch.setattr(tree, "KEPT_SPANS", 10)
    root, driver = span("job", 0, 999), Driver()
    for lap in range(201):
        driver.send(agent("ab"[lap % 2], lap, lap + 1, parent=root)).wait()
    assert driver.edges == {("a", "b", "handoff"): 100, ("b", "a", "handoff"): 100}
    assert driver.mapper.counts.evicted > 150


def test_a_file_is_released_as_it_is_read(monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAITING_SPANS", 3000)
    driver = Driver(live=False)
    for _ in range(20):
        driver.send(*(chat(0, 1) for _ in range(100)))
    assert 0 < driver.mapper.counts.waiting <= 500


def test_expiry_goes_by_arrival_and_releases_what_still_waited():
    driver = Driver().send(tool("go", 0, 1, {"gen_ai.transfer.target.name": "b"}, parent=agent("a", 0, 9))).wait()
    assert not driver.send(chat(10**9, 10**9 + 1)).wait(3600).edges
    assert driver.wait(6 * 3600).wait().edges == {("", "b", "handoff"): 1}


def test_a_fault_in_one_dialect_costs_only_its_spans(monkeypatch, caplog):
    read = reader.read_attributes
    monkeypatch.setattr(
        reader, "read_attributes", lambda plan, *rest: 1 / 0 if plan.dialect is crewai.CREWAI else read(plan, *rest)
    )
    driver = Driver().post(request([chat(0, 1)], crewai.CREWAI.scopes[0]), request([chat(0, 1)]))
    assert (driver.totals["llm_calls"], driver.mapper.counts.dropped, driver.mapper.counts.errors) == (1, 1, 1)
    assert "crewai" in caplog.text


def test_spans_that_were_cut_from_an_endless_trace_stay_duplicates(monkeypatch):
    monkeypatch.setattr(tree, "KEPT_SPANS", 10)
    root = span("job", 0, 999)
    calls = [chat(number, number + 1, parent=root) for number in range(30)]
    driver = Driver().send(*calls).send(*calls)
    assert (driver.totals["llm_calls"], driver.mapper.counts.evicted) == (30, 20)


def test_plain_spans_are_a_loss_only_if_their_trace_has_not_ended(monkeypatch):
    monkeypatch.setattr(forest, "MAX_PLAIN_SPANS", 20)
    driver = Driver().send(*(span("GET", 0, 1) for _ in range(100)))
    assert driver.mapper.counts.evicted == 0
    driver.send(*(span("SELECT", 0, 1, parent=span("GET", 0, 1)) for _ in range(100)))
    assert driver.mapper.counts.evicted == 90
