import pytest

from tests.story import Story


def wait_for(story, tool, seconds):
    story.model(announced=(tool,))
    story.wait(seconds, every=20)


def test_silence_alone_warns_but_is_never_critical_and_stops_nothing():
    story = Story(prevent=["agent_stall"])
    for _ in range(3):
        story.model(announced=("build",))
        story.tool("build")
    wait_for(story, "build", 8000)
    assert (story.alerts(), story.verdict()) == ({"agent_stall": "WARNING"}, None)
    assert story.life("agent_stall") == ["fired", "resolved"]


@pytest.mark.parametrize(
    "tool", ["ask_user", "AskUserQuestion", "request_approval", "mcp__hitl__ask-human", "request_user_input", "human"]
)
def test_a_tool_that_asks_a_person_gives_only_a_notice(tool):
    story = Story()
    wait_for(story, tool, 4000)
    assert (story.alerts(), story.notices()) == ({}, {"agent_stall"})


@pytest.mark.parametrize("tool", ["confirm_order", "get_user", "create_task_user", "human_resources_lookup"])
def test_a_name_that_only_mentions_people_asks_nobody(tool):
    story = Story()
    wait_for(story, tool, 1000)
    assert story.alerts() == {"agent_stall": "WARNING"}


def test_a_tool_that_was_held_for_approval_before_gives_only_a_notice():
    story = Story()
    story.model(announced=("deploy",))
    story.tool("deploy", after=45, duration=2.0)
    wait_for(story, "deploy", 4000)
    assert (story.alerts(), story.notices()) == ({}, {"agent_stall"})
    wait_for(story, "build", 1000)
    assert story.alerts() == {"agent_stall": "WARNING"}


def test_a_tool_that_is_known_to_be_slow_gets_longer():
    story = Story()
    story.model(announced=("build",))
    story.tool("build", after=800, duration=799.0)
    wait_for(story, "build", 2300)
    assert story.alerts() == {}
    story.wait(200, every=20)
    assert story.entry("agent_stall").evidence.signs == ("Its slowest earlier call took 799 s",)


def test_a_stalled_tool_that_brings_something_new_is_a_recovery():
    story = Story()
    wait_for(story, "build", 1000)
    story.tool("build", "all", "built")
    story.wait(100)
    assert story.entry("agent_stall").outcome == "recovered"
