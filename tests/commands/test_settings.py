import socket

import pytest

from engine.rules import RuleBook
from loopsight.cli.main import COMMANDS, make_parser
from loopsight.config import configure
from loopsight.config.settings import UsageError
from tests.service import run


def load(tmp_path, *flags, env=None, config=None):
    if config is not None:
        (tmp_path / "c.yaml").write_bytes(config if isinstance(config, bytes) else config.encode())
        flags = (*flags, "--config", str(tmp_path / "c.yaml"))
    return configure.load(vars(make_parser().parse_args(["serve", *flags])), env or {}, COMMANDS["serve"].sections)


def test_flag_beats_environment_beats_file_beats_default(tmp_path):
    config = "warning_threshold: 2\ncritical_threshold: 3\nper_edge_limit: 4\n"
    env = {"AGENTSONAR_WARNING_THRESHOLD": "7", "LOOPSIGHT_CRITICAL_THRESHOLD": "8", "AGENTSONAR_PER_EDGE_LIMIT": ""}
    rules = load(tmp_path, "--warn", "9", env=env, config=config).rules
    assert (rules.warning_threshold, rules.critical_threshold, rules.per_edge_limit, rules.global_limit) == (
        9,
        8,
        4,
        200,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_and_save_it(tmp_path, encoding):
    text = 'half-life: "1e2"\r\nprevent: Budget_Exceeded\r\nreport_title: 0123\r\n'
    text += "agents:\r\n  no: {agent_budget_usd: 2}\r\nprices:\r\n"
    settings = load(tmp_path, config=text.encode(encoding))
    assert (settings.rules.half_life, settings.rules.prevent) == (100, ("budget_exceeded",))
    assert settings.reporting.report_title == "0123"
    book = RuleBook()
    book.replace(settings.rules, settings.tables.services, settings.tables.agents)
    assert book.of("any", "no").agent_budget_usd == 2


def test_lists_as_flags_and_variables(tmp_path):
    env = {"LOOPSIGHT_ALLOW_TOOLS": "poll, wait", "LOOPSIGHT_PORT": "tcp://10.0.0.1:8787"}
    settings = load(tmp_path, "--allow-loops", "a,b", "--allow-loops", "c,d", "--stop-command", "echo 'x y'", env=env)
    assert settings.rules.allow_loops == (frozenset("ab"), frozenset("cd"))
    assert (settings.rules.allow_tools, settings.stop_hook.stop_command) == (("poll", "wait"), ("echo", "x y"))
    assert settings.listening.port == 8787


def test_zero_rotations_is_read_as_agentsonar_reads_it(tmp_path):
    assert load(tmp_path, "--prevent-max-rotations", "0").rules.prevent_max_rotations == 1
    assert load(tmp_path, env={"AGENTSONAR_PREVENT_MAX_ROTATIONS": "0"}).rules.prevent_max_rotations is None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("warning_treshold: 3", "warning_treshold is not a setting; did you mean warning_threshold?"),
        ("services: {shop: {budget_usb: 3}}", "services.shop.budget_usb is not a setting; did you mean budget_usd?"),
        ("agents: {coder: {budget_usd: 3}}", "an agent's budget is agent_budget_usd"),
        ("port: 1\nport: 2", "c.yaml:2: port is set twice"),
        ("window_size: 0", "window_size is '0': expected a number > 0"),
        ("half_life: .nan", "half_life is '.nan'"),
        ("budget_usd: $5", "budget_usd is '$5': expected a number"),
        ("allow_loops: [writer, reviewer]", "each loop is a list of agents"),
        ("prices: {mine: {input: 1}}", "missing required field output"),
        ("a:\n\tb: 1", "c.yaml:2"),
        ("token: ${TOKEN}", "variables are not filled in here; set LOOPSIGHT_TOKEN"),
        ("prevent: [cycle]", "expected one of cyclic_delegation, "),
        ("- port", "setting: value"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, config, message):
    with pytest.raises(UsageError) as raised:
        load(tmp_path, config=config)
    assert message in str(raised.value)


def one_line(result):
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    return result.stderr


def test_start_up_errors_are_one_line_and_leave_nothing_behind(tmp_path):
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"port {port} is in use" in one_line(run("sidecar", "--port", port, cwd=tmp_path))
        serve = ("serve", "--port=0", "--otlp-http-port=0", "--otlp-grpc-port", port)
        assert "--otlp-grpc-port" in one_line(run(*serve, cwd=tmp_path))
    assert "cannot write" in one_line(run("sidecar", "--port=0", "--log-dir", tmp_path / "file"))
    assert "--nope" in one_line(run("sidecar", "--nope"))
    assert "AGENTSONAR_PORT is 'x'" in one_line(run("sidecar", env={"AGENTSONAR_PORT": "x"}))
    assert "--token" in one_line(run("sidecar", "--host", "0.0.0.0"))
    assert "No such file" in one_line(run("analyze", tmp_path / "none.jsonl"))
    assert "no timeline" in one_line(run("report", tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_is_not_upset_by_a_module_of_the_users(tmp_path, command):
    (tmp_path / "engine.py").write_text("raise SystemExit('the wrong engine')")
    result = run(command, "--help", cwd=tmp_path)
    assert (result.returncode, "--config" in result.stdout) == (0, True)


@pytest.mark.parametrize(
    "given",
    [
        {"flags": ["--stale-calls", "5"]},
        {"env": {"LOOPSIGHT_STALE_WINDOW": "8"}},
        {"config": "stale_calls: 5"},
        {"config": "agents: {crawler: {stale_window: 8}}"},
    ],
)
def test_a_replaced_setting_names_its_successor(tmp_path, given):
    with pytest.raises(UsageError, match=r"(?i)stale.(calls|window) is no longer a setting: use stuck_score"):
        load(tmp_path, *given.get("flags", ()), env=given.get("env"), config=given.get("config"))


@pytest.mark.parametrize(
    "typed", ["['fetch: HTTP 403']", "['fetch:403']", "[fetch: http 403]", "{fetch: [403]}", "'fetch: 403 Forbidden'"]
)
def test_a_normal_error_is_read_as_people_type_it(tmp_path, typed):
    assert load(tmp_path, config=f"normal_errors: {typed}").rules.normal_errors == ("fetch: HTTP 403",)


def test_a_normal_error_may_be_a_tool_or_a_kind_but_not_an_unknown_kind(tmp_path):
    rules = load(tmp_path, "--normal-errors", "mcp:git:diff,HTTP 404,grep: Forbidden,timeout").rules
    assert rules.normal_errors == ("mcp:git:diff", "*: HTTP 404", "grep: permission denied", "timeout")
    with pytest.raises(UsageError, match="names no error"):
        load(tmp_path, "--normal-errors", "fetch: grumpy")
