import asyncio
import subprocess
import sys

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from engine.inputs import Stop
from loopsight.config.settings import Reporting
from loopsight.http import live_page
from tests.pages.markup import Page, live
from tests.pages.scenes import Scene, healthy, troubled

STOP = "api/conversations/{}/stop?service=code-review".format
RESUME = "api/conversations/{}/resume?service=code-review".format


def banners(page):
    return [value.removeprefix("banner ") for value in page.values("class") if value.startswith("banner ")]


def serve(scene, visit):
    """Returns how many summaries the visit took."""
    summaries = []

    async def summary():
        summaries.append(await scene.summarize())
        return summaries[-1]

    async def main():
        page = live_page.LivePage(
            summary, reporting=lambda: Reporting(report_title="Secret title"), otlp_ports={"http": 4318}
        )
        app = web.Application()
        app.add_routes([web.get("/", page.shell), *page.routes()])
        async with TestClient(TestServer(app)) as client:
            await visit(client)

    asyncio.run(main())
    return len(summaries)


def test_the_shell_holds_no_data_and_cannot_be_framed():
    async def visit(client):
        response = await client.get("/")
        assert "Secret title" not in await response.text()
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy

    assert serve(troubled(), visit) == 0


def test_tabs_share_a_rendering_until_one_of_them_clicks(monkeypatch):
    monkeypatch.setattr(live_page, "MIN_LIFETIME", 3600)
    scene = troubled()

    async def visit(client):
        async def actions(path):
            return Page(await (await client.get(path)).text()).values("data-post")

        for seen in await asyncio.gather(*(actions("/page/view") for _ in range(20))):
            assert STOP("pr-4127") in seen
        scene.engine.apply(Stop(scene.now, "pr-4127", True))
        assert RESUME("pr-4127") in await actions("/page/view?fresh")

    assert serve(scene, visit) == 2


def test_templates_and_layout_are_not_imported_at_start():
    code = "import sys, loopsight.http.live_page; print({'jinja2', 'networkx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_an_incident_is_red_and_a_notice_is_calm():
    assert banners(live(troubled())) == ["alarm", "alarm"]
    assert banners(live(healthy())) == ["calm"]
    assert banners(live(troubled().wait(3600).wait(3600))) == []


def test_a_stop_is_called_done_only_once_the_run_is_quiet():
    scene = Scene().loop("run")
    scene.engine.apply(Stop(scene.now, "run", True))
    page = live(scene)
    assert "Stop requested" in page.text
    assert "Stopped" not in page.text
    assert banners(page) == ["calm"]
    page = live(scene.loop("run", laps=6))
    assert "Stop requested, still running" in page.text
    assert banners(page) == ["alarm"]
    page = live(scene.wait(31))
    assert "It has gone quiet" in page.text
    assert RESUME("run") in page.values("data-post")
    assert banners(page) == []


def test_the_banner_names_what_is_wrong_now():
    scene = Scene().loop("run").wait(3600).work("run", ["a", "b"]).repeat("run")
    assert live(scene).text.startswith("Repeated work")


def test_what_would_stop_other_runs_asks_first():
    scene = Scene(service_budget_usd=0.2, token_velocity_enforce=True).work("one", "ab").work("two", "abc").wait(1)
    asks = {
        button["data-post"]: "data-confirm" in button for _, button in live(scene).elements if "data-post" in button
    }
    assert asks[STOP("budget-code-review")]
    assert asks["api/budget/pause"]
    assert STOP("all-conversations") not in asks


def test_conversations_are_ranked_by_burn_rate():
    scene = Scene()
    for id, usd in (("slow", 0.01), ("fast", 0.09), ("middling", 0.05)):
        scene.think(id, "a", usd=usd)
    assert live(scene).values("data-post")[1:] == [STOP("fast"), STOP("middling"), STOP("slow")]


def test_a_long_history_hides_neither_an_active_nor_a_stopped_run():
    scene = Scene().loop("stopped").loop("slow")
    scene.engine.apply(Stop(scene.now, "stopped", True))
    for number in range(100):
        scene.loop(f"old-{number}", "ab", seconds=0.001)
    scene.wait(3600).loop("slow")
    assert len(scene.summary(brief=True).incidents) == 22
    page = live(scene)
    assert {STOP("slow"), RESUME("stopped")} <= set(page.values("data-post"))
    assert "of 102 incidents" in page.text
