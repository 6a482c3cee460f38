"""Clicks through the report and the live page in Chromium, which must be on PATH."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from engine.steps import Delegation
from exporters.pages.render import render_summary
from tests.pages.scenes import HOSTILE, TEAM, fleet, troubled
from tests.service import running

PHONE = {"width": 360, "height": 740}
TABS = ("Coordination Failures", "Session Activity", "Conversations", "Spend")

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "install Chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def errors():
    """What the console complained of. A test takes out what it provoked."""
    seen = []
    yield seen
    assert seen == []


@pytest.fixture
def page(browser, errors):
    hosts = set()
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        yield page
    assert hosts <= {None, "127.0.0.1"}


@pytest.fixture
def service(page):
    with running("serve", "--stop-grace=2") as service:
        yield service
        page.close()


def visit(page, service):
    page.goto(f"http://127.0.0.1:{service.port}/")


def summary_of(scene):
    """Playwright keeps an event loop running in this thread."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(scene.summary).result()


def open_report(page, scene, folder):
    path = folder / "report.html"
    path.write_text(render_summary(summary_of(scene), title="Nightly", trace_url=""), encoding="utf-8")
    page.goto(path.as_uri())


def button(within, name):
    return within.get_by_role("button", name=name)


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel")


def refused(service, id):
    return service.get(f"/api/conversations/{quote(id, safe='')}/verdict").status == 409


def forgive(errors, expected):
    errors[:] = [error for error in errors if expected not in error]


def test_the_report_can_be_clicked_through(page, tmp_path):
    scene = troubled()
    for _ in range(11):  # An edge that the cycle does not explain has an alert of its own.
        scene.feed(Delegation, "pr-4127", "intake", target="archive")
    open_report(page, scene, tmp_path)
    cards = page.get_by_role("article")
    expect(cards).to_have_count(2)
    button(page, "Warning").click()
    expect(cards).to_contain_text("Repeated work")
    button(page, "Critical").click()
    expect(cards).to_contain_text("Agents in a loop")
    for block, field in (("Topology", "circular"), ("Thresholds", "Headroom"), ("Evidence", "Event id")):
        expect(cards.get_by_text(field).first).to_be_hidden()
        cards.get_by_text(block, exact=True).first.click()
        expect(cards.get_by_text(field).first).to_be_visible()
    cards.get_by_text("1 more alert").click()
    expect(cards.get_by_text("Repetitive delegation detected: intake → archive")).to_be_visible()

    expect(open_tab(page, "Session Activity").locator(".edge.loop")).to_have_count(3)
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tabpanel")).to_contain_text("By burn rate")
    expect(open_tab(page, "Spend")).to_contain_text("claude-sonnet-4-5")

    page.get_by_text("Raw JSON").click()
    button(page, "Copy").click()
    expect(button(page, "Copied")).to_be_visible()
    assert len(json.loads(page.evaluate("navigator.clipboard.readText()"))) == len(summary_of(scene).alerts)


def test_the_theme_follows_the_system_until_it_is_switched(page, tmp_path):
    light, dark = "rgb(245, 246, 248)", "rgb(15, 18, 23)"
    open_report(page, troubled(), tmp_path)
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    button(page, "light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_three_hundred_agents_and_long_names_fit_a_phone(page, tmp_path):
    page.set_viewport_size(PHONE)
    open_report(page, fleet(300).loop("c" * 250, ["a" * 250, "b" * 250], service="s" * 250), tmp_path)
    for tab in TABS:
        open_tab(page, tab)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], tab


def test_one_click_stops_the_loop_and_no_other_run(page, service):
    visit(page, service)
    expect(page.get_by_text(f"ENDPOINT=http://127.0.0.1:{service.grpc_port}")).to_be_visible()
    service.ring(TEAM, 1, sessionId="healthy")
    expect(page.get_by_text("All clear")).to_be_visible()

    service.ring(TEAM, 16, sessionId="runaway")
    banner, card = page.locator(".banner.alarm"), page.get_by_role("article")
    expect(banner).to_contain_text("16 rotations")
    expect(page).to_have_title("(1) loopsight")
    button(banner, "Kill loop").click()
    expect(card).to_contain_text("Stop requested")
    assert service.ingest("planner", "coder", sessionId="runaway").status == 409
    assert service.ingest("planner", "coder", sessionId="healthy").status != 409

    page.mouse.move(0, 0)
    expect(card).to_contain_text("It has gone quiet")
    button(card, "Resume").click()
    expect(card).to_contain_text("Resolved")
    assert not refused(service, "runaway")


def test_a_double_click_stops_one_loop_of_two(page, service):
    for id in ("one", "two"):
        service.ring(TEAM, 6, sessionId=id)
    visit(page, service)
    button(page.locator(".banner").first, "Kill loop").dblclick(delay=100)
    expect(page.locator(".banner.calm")).to_contain_text("Stop requested")
    assert (refused(service, "one"), refused(service, "two")) == (False, True)


def test_a_new_incident_does_not_take_the_place_of_the_button_under_the_pointer(page, service):
    service.ring(TEAM, 6, sessionId="aimed-at")
    visit(page, service)
    box = button(page.locator(".banner"), "Kill loop").bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + 10)
    service.ring(TEAM, 16, sessionId="newcomer")
    for wobble in range(3):
        with page.expect_response("**/page/view"):
            page.mouse.move(box["x"] + 11 + wobble, box["y"] + 10)
    page.mouse.down()
    page.mouse.up()
    expect(page.locator(".banner.alarm")).to_contain_text("newcomer")
    assert (refused(service, "aimed-at"), refused(service, "newcomer")) == (True, False)


def test_a_button_that_slides_under_a_finger_ignores_the_tap(page, service):
    for id in ("below", "above"):
        service.ring(TEAM, 6, sessionId=id)
    visit(page, service)
    expect(page.locator(".banner")).to_have_count(2)
    page.evaluate("""() => {
        document.querySelector("[data-snooze]").click();
        document.querySelector(".banner:not([hidden]) [data-post]").click();
    }""")
    with page.expect_response("**/page/view"):
        pass
    assert not refused(service, "below")
    button(page.locator(".banner:visible"), "Kill loop").click()
    expect(page.locator(".banner.calm")).to_contain_text("below")


def test_updates_leave_the_reader_where_they_were(page, service):
    service.ring(TEAM, 16, sessionId="critical")
    service.ring(TEAM, 6, sessionId="warning")
    visit(page, service)
    button(page, "Critical").click()
    card = page.get_by_role("article").filter(has_text="16 rotations")
    card.get_by_text("Thresholds").first.click()
    log = open_tab(page, "Session Activity").locator(".log")
    log.scroll_into_view_if_needed()
    log.evaluate("log => log.scrollTop = 300")
    place = log.bounding_box()["y"]

    service.ring(TEAM, 20, sessionId="another")
    expect(log).to_contain_text("20 rotations")
    assert log.evaluate("log => log.scrollTop") >= 300
    assert log.bounding_box()["y"] == pytest.approx(place, abs=40)
    open_tab(page, "Coordination Failures")
    expect(page.get_by_role("article")).to_have_count(2)
    expect(card.get_by_text("Headroom").first).to_be_visible()


def test_a_snooze_lasts_five_minutes_or_until_things_get_worse(page, service):
    service.ring(TEAM, 6, sessionId="run")
    page.clock.install()
    visit(page, service)
    banner = page.locator(".banner")
    button(banner, "Snooze").click()
    expect(banner).to_be_hidden()
    service.ring(TEAM, 10, sessionId="run")
    expect(banner).to_be_visible()
    button(banner, "Snooze").click()
    page.clock.set_system_time(page.evaluate("Date.now()") / 1000 + 270)
    page.reload()
    expect(page.get_by_role("article")).to_be_visible()
    expect(banner).to_be_hidden()
    page.clock.set_system_time(page.evaluate("Date.now()") / 1000 + 31)
    expect(banner).to_be_visible()


def test_pausing_everything_asks_first(page, service):
    service.ring(TEAM, 1, sessionId="healthy")
    visit(page, service)
    page.once("dialog", lambda dialog: dialog.dismiss())
    button(page, "Pause everything").click()
    assert not refused(service, "healthy")
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Pause everything").click()
    expect(page.locator(".banner")).to_contain_text("Everything is paused")
    assert refused(service, "healthy")
    button(page, "Resume").click()
    expect(page.locator(".banner")).to_have_count(0)
    assert not refused(service, "healthy")


def test_hostile_names_are_text_and_can_be_stopped(page, service):
    id = "".join(HOSTILE) + "\ud800é"
    service.ring(HOSTILE, 6, sessionId=id)
    page.set_viewport_size(PHONE)
    visit(page, service)
    expect(page.locator(".banner")).to_contain_text(HOSTILE[0])
    expect(page.locator("main img, main script, [onload]")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    button(page.locator(".banner"), "Kill loop").click()
    expect(page.locator(".banner")).to_contain_text("Stop requested")
    assert service.ingest("a", "b", sessionId=id).status == 409


def test_a_token_is_asked_for_once_per_tab(page, errors):
    token = "s3cret-été"
    with running("serve", env={"LOOPSIGHT_TOKEN": token}) as service:
        service.ring(TEAM, 6, sessionId="private-run")
        visit(page, service)
        page.get_by_label("Token").fill("wrong")
        button(page, "Sign in").click()
        expect(page.get_by_text("not accepted")).to_be_visible()
        assert "private-run" not in page.content()
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator(".banner")).to_contain_text("private-run")
        page.reload()
        button(page.locator(".banner"), "Kill loop").click()
        expect(page.locator(".banner")).to_contain_text("Stop requested")
        page.close()
    forgive(errors, "status of 401")


def test_a_lost_service_is_reported_and_its_own_report_opens(page, service, errors):
    service.ring(TEAM, 6, sessionId="run")
    visit(page, service)
    expect(page.get_by_role("status")).to_have_text("Live")
    service.stop()
    expect(page.get_by_text(re.compile("cannot be reached.*What you see is from"))).to_be_visible()
    button(page.locator(".banner"), "Kill loop").click()
    expect(page.get_by_text("“Kill loop” did not go through")).to_be_visible()
    page.goto((service.run_dir / "report.html").as_uri())
    expect(page.get_by_role("article")).to_contain_text("6 rotations")
    forgive(errors, "net::ERR_")
