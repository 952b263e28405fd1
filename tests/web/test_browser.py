import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from support import until
from support.dashboard import add_failure, start_web

DEMO = Path(__file__).parents[2] / "examples/dashboard/demo.py"
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
PAGES = ["", "queues", "jobs", "jobs?state=running", "jobs?state=scheduled", "failures", "pools"]
PAGES += ["jobs?state=failed", "schedules", "limits", "batches", "figures", "?span=week&values=1"]

expect.set_options(timeout=30_000)


@pytest.fixture
def new_page():
    """Makes tabs. A script's error, or anything that the security policy blocks, fails the test."""
    errors = []
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)

        def make(link, **options):
            page = browser.new_context(**options).new_page()
            page.on("pageerror", errors.append)
            page.on("console", lambda said: "Security Policy" in said.text and errors.append(said))
            page.goto(link)
            return page

        yield make
        browser.close()
    assert errors == []


def test_a_selection_outlasts_live_updates_and_is_deleted_after_asking(site, new_page):
    add_failure(site.redis, "jobs.old")
    page = new_page(start_web(site)[1].replace("/?", "/jobs?state=failed&"))
    assert "token" not in page.url
    page.get_by_label("Select jobs.old").check()
    page.get_by_label("Exception").fill("half a wor")

    add_failure(site.redis, "jobs.new")
    expect(page.get_by_role("link", name=re.compile(r"Failed\s*2"))).to_be_visible()
    expect(page.get_by_label("Exception")).to_be_focused()
    expect(page.get_by_label("Exception")).to_have_value("half a wor")
    expect(page.locator("tbody tr")).to_have_count(1)

    page.locator("footer").get_by_role("button", name="Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete 1 failed job").click()
    expect(page.get_by_role("status").first).to_have_text("Deleted 1 failed job.")
    assert [each["payload"]["class"] for each in site.failures()] == ["jobs.new"]


@pytest.mark.full
def test_updates_keep_scroll_and_selected_text_and_outlast_redis(site, new_page):
    for number in range(40):
        site.push("note", number)
    page = new_page(start_web(site)[1].replace("/?", "/jobs?"))
    page.evaluate("scrollTo(0, 600)")
    site.push("note", "last")
    expect(page.locator("tbody tr")).to_have_count(41)
    assert page.evaluate("scrollY") == 600

    page.evaluate("getSelection().selectAllChildren(document.querySelector('tbody code'))")
    site.redis.lpop("resque:queue:default")
    page.wait_for_timeout(4500)  # two updates that must not happen
    assert page.evaluate("getSelection().toString()") == "0"
    page.evaluate("getSelection().empty()")
    expect(page.locator("tbody tr")).to_have_count(40)

    site.server.stop()
    expect(page.get_by_role("alert")).to_contain_text("Redis is unavailable")
    expect(page.locator("tbody tr")).to_have_count(40)
    page.reload()
    expect(page.get_by_role("heading", name="Redis is unavailable")).to_be_visible()
    site.server.start()
    expect(page.get_by_text("No waiting jobs")).to_be_visible()


@pytest.mark.full
def test_it_is_used_by_keyboard_and_without_javascript(site, new_page):
    for name in ("jobs.a", "jobs.b", "jobs.c"):
        add_failure(site.redis, name)
    link = start_web(site)[1]
    page = new_page(link, timezone_id="Asia/Tokyo")
    with page.expect_navigation():
        page.keyboard.type("gf")
    page.wait_for_load_state()
    assert page.locator("time").first.get_attribute("title").endswith("JST")
    page.keyboard.type("jxjx")
    expect(page.get_by_text("2 selected")).to_be_visible()
    page.locator("footer").get_by_role("button", name="Retry").press("Enter")
    expect(page.get_by_role("link", name="Go back")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Retried 2 failed jobs.")).to_be_visible()

    base, token = link.split("?token=")
    plain = new_page(f"{base}failures", java_script_enabled=False)
    plain.get_by_label("Token").fill(token)
    plain.get_by_role("button", name="Sign in").click()
    plain.locator("tbody").get_by_role("checkbox").check()
    plain.locator("footer").get_by_role("button", name="Delete").click()
    plain.get_by_role("button", name="Delete 1 failed job").click()
    expect(plain.get_by_text("No failures")).to_be_visible()
    assert len(site.waiting()) == 2


@pytest.mark.full
def test_a_search_goes_on_by_itself(site, new_page):
    add_failure(site.redis, args=["needle"])
    add_failure(site.redis)
    site.redis.rpush("resque:failed", *site.redis.lrange("resque:failed", 1, 1) * 60_000)
    page = new_page(start_web(site)[1].replace("/?", "/jobs?state=failed&q=needle&"))
    expect(page.get_by_text('"needle"')).to_be_visible()
    expect(page.get_by_text("Looked at all 60,002")).to_be_visible()


@pytest.mark.full
def test_long_names_fit_a_phone_and_leave_the_exception_in_sight(site, new_page):
    site.app("""
        @app.job(name="n" * 150, keep_result=60)
        def long(text):
            raise type("E" * 150, (Exception,), {})(text)
    """)
    id = site.python("print(jobs.long.enqueue('t' * 500).id)")
    site.start()
    until(site.failures)
    base, token = start_web(site)[1].split("?")
    page = new_page(f"{base}?{token}", viewport={"width": 360, "height": 700})
    for path in ("", "jobs?state=failed", f"job?id={id}", "failures"):
        assert page.goto(base + path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    expect(page.get_by_text("E" * 150)).to_be_in_viewport()


@pytest.mark.full
def test_the_demo_fills_every_page_and_each_fits_a_phone(site, new_page):
    demo = site.spawn(DEMO, program=sys.executable, env={"TMPDIR": str(site.path)})
    base, token = until(lambda: re.search(r"Dashboard: (\S+/)(\?\S+)\n", site.log())).groups()
    page = new_page(base + token, viewport={"width": 360, "height": 700}, color_scheme="dark")
    page.goto(base + "queues")
    page.get_by_label("Pause mail").click()  # or workers may keep the list of waiting jobs empty
    expect(page.get_by_text("Paused the queue mail.")).to_be_visible()
    for path in PAGES:
        assert page.goto(base + path).ok
        expect(page.locator(".empty"), path).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    page.goto(base)
    page.locator(".point rect").nth(30).hover()
    expect(page.locator(".point text").nth(30)).to_be_visible()

    demo.signal(signal.SIGINT)
    assert demo.wait() == 0
    until(lambda: not site.processes())
    assert not site.redis.dbsize()
