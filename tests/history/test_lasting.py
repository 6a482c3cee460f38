"""What holds once the engine has forgotten a conversation, or the history an incident."""

import json
from unittest.mock import Mock

from engine.inputs import Dismiss, Stop
from loopsight.history import recorder
from loopsight.history.database import Unavailable
from tests.history.stored import DAY, Past, answer, ids, loop, model
from tests.history.test_retention import counts
from tests.inputs.builders import span, traces
from tests.inputs.restarts import Restartable
from tests.service import running
from tests.story import Story


def test_a_restart_does_not_bring_back_an_incident_that_has_expired(tmp_path):
    with Past(tmp_path) as past:
        past.run.pipeline.consume(loop(past.now, "old"))
        for _ in range(3):
            past.tick(16 * DAY)
            past.flush()
        expired = counts(past)
        past.restart("SIGTERM")
        past.flush()
        assert counts(past) == expired
        assert not expired["incidents"]


def test_an_idle_conversation_can_be_stopped_before_its_next_run(tmp_path):
    with Past(tmp_path) as past:
        past.run.pipeline.consume([model(past.now, "job")])
        past.flush()
    with running("serve", "--fresh", log_dir=tmp_path) as service:
        assert service.post("/api/conversations/other/stop?service=shop").status == 404
        assert service.post("/api/conversations/job/stop").status == 200
        assert service.get("/api/conversations/job/verdict?service=shop").status == 409


def test_an_id_that_is_shortened_is_found_and_silenced_as_it_was_sent():
    id = "https://h/t?id=1"
    with running("serve") as service:
        matchers = [{"name": "conversation_id", "value": id}]
        made = service.post("/api/silences", {"matchers": matchers, "endsAt": "2999-01-01T00:00:00Z"}).body
        service.ring(("a", "b"), 6, sessionId=id)
        [incident] = answer(service, "incidents?conversation=https://h/t%3Fid%3D1")["incidents"]
        assert incident["silenced_by"] == [made["id"]]
        assert len(ids(service, "conversations?q=https://h/t%3Fid%3D1&until=20991231")) == 1


def test_resuming_a_stop_by_hand_does_not_refill_a_budget():
    story = Story(budget_usd=1, cost_velocity_enabled=False)
    story.model(usd=0.9)
    for stopped in (True, False):
        story.engine.apply(Stop(story.now, story.conversation, stopped))
    story.model(usd=0.9)
    assert story.entry("budget_exceeded")


def test_dismissing_an_old_warning_leaves_a_later_stop_by_hand():
    story = Story()
    story.ring("ab", 6)
    story.wait(3600)
    story.engine.apply(Stop(story.now, story.conversation, True))
    story.engine.apply(Dismiss(story.now, story.conversation, 1))
    assert story.verdict()


def test_an_incident_comes_into_the_history_after_an_outage_that_cost_its_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_WAITING_STEPS", 10)
    with Past(tmp_path) as past:
        with monkeypatch.context() as outage:
            outage.setattr(past.run.database, "write_here", Mock(side_effect=Unavailable))
            past.take(loop(past.now, "x"))
        past.flush()
        assert [incident["conversation_id"] for incident in past.incidents()] == ["x"]


def test_a_step_that_waited_at_a_shutdown_and_stopped_its_run_counts_once(tmp_path):
    usage = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "a", "gen_ai.usage.input_tokens": 1000}
    request = json.dumps(traces([span("invoke_agent a", 2, 0, 1, usage, parent=1)])).encode()
    with Restartable(tmp_path, budget_tokens=150, prevent="budget_exceeded") as service:
        service.send("/v1/traces", request)
        service.run.finish(_shut_down(service))
        service.restart("kill -9")
        assert service.outcome()["input_tokens"] == 1000


def _shut_down(service):
    waiting = service.intake.receiver.mapper.flush()
    assert waiting
    service.complete(service.run.checkpoint({}, []))
    return waiting
