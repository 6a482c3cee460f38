"""The templates, and the inline style and scripts with the policy that allows nothing else."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from engine.failure_classes import FAILURE_CLASSES
from engine.steps import ALL_CONVERSATIONS, DEFAULT_CONVERSATION
from exporters.pages import formats
from exporters.pages.view import Caps, View
from exporters.summary_types import Summary
from exporters.text import OUTCOMES, dollars, printable

MAX_BYTES = 1_900_000
REPORT_CAPS = Caps(cards=50, rows=500, json_characters=300_000)
LIVE_CAPS = Caps(cards=15, rows=100, json_characters=40_000)
STYLES = ("base.css", "parts.css")
REPORT_SCRIPTS = ("page.js",)
LIVE_SCRIPTS = ("page.js", "patch.js", "live.js")


def render_summary(summary: Summary, *, title: str, trace_url: str, otlp_ports: dict[str, int] | None = None) -> str:
    """The whole report, or with `otlp_ports` what goes inside the live page."""
    live = otlp_ports is not None
    template = _environment().get_template("live_view.html" if live else "report.html")
    caps = LIVE_CAPS if live else REPORT_CAPS
    while True:
        page = template.render(
            summary=summary,
            view=View(summary, caps, live=live),
            live=live,
            title=title,
            trace_url=trace_url,
            otlp_ports=otlp_ports,
            **_assets(REPORT_SCRIPTS),
        )
        # Only very long names, full of characters that need escaping, take a second round.
        if len(page.encode()) <= MAX_BYTES or caps.cards == 1:
            return page
        caps = Caps(caps.cards // 2, caps.rows // 2, caps.json_characters // 2)


def render_shell() -> tuple[str, str]:
    """The live page without any data, and its Content-Security-Policy."""
    assets = _assets(LIVE_SCRIPTS)
    policy = f"{assets['policy']}; connect-src 'self'; frame-ancestors 'none'"
    return _environment().get_template("live_shell.html").render(assets), policy


@cache
def _assets(scripts: tuple[str, ...]) -> dict[str, str]:
    style, script = _joined(STYLES), _joined(scripts)
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    return {"style": Markup(style), "script": Markup(script), "policy": policy}


def _joined(names: tuple[str, ...]) -> str:
    return "\n".join(files("exporters.pages").joinpath("static", name).read_text("utf-8") for name in names)


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def _inert(value: object) -> object:
    return printable(value) if type(value) is str else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("exporters.pages"),
        autoescape=True,
        finalize=_inert,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        classes=FAILURE_CLASSES,
        outcomes=OUTCOMES,
        ALL_CONVERSATIONS=ALL_CONVERSATIONS,
        DEFAULT_CONVERSATION=DEFAULT_CONVERSATION,
    )
    for function in (
        dollars,
        formats.agent_name,
        formats.clock,
        formats.compact,
        formats.counted,
        formats.duration,
        formats.moment,
        formats.number,
        formats.one_line_json,
        formats.shorten,
        formats.url_part,
    ):
        environment.filters[function.__name__] = function
    return environment
