import json
import re
import runpy
from pathlib import Path
from urllib.parse import quote

import flask
import pytest

from jobpool import Limit
from jobpool.web import Dashboard, User
from support import until
from support.dashboard import Visitor, add_failure

BACKLOG = runpy.run_path(Path(__file__).parents[2] / "bench/suites/wide/backlog.py")
PAGES = [*BACKLOG["PAGES"].values(), "/figures", "/?values=1", "/jobs?state=scheduled"]
MARKUP = "<img src=x onerror=\"alert('{{7*7}}')\">"


def test_every_page_is_plain_when_empty_and_when_redis_is_down(ada, server):
    for page in PAGES:
        assert 'class="empty"' in ada.get(page).source
    server.stop()
    for page in PAGES:
        assert "Redis is unavailable" in ada.get(page, 503).text
    assert "may have been made in part" in ada.post("/pause", {"queue": "a"}, 503).text


def test_bad_addresses_are_refused_with_the_cause(ada):
    assert "The span is one of hour, day, week" in ada.get("/?span=year", 400).text
    for page in ("/jobs?state=odd", "/jobs?cursor=x", "/failures?since=x", "/job?ref=x"):
        ada.get(page, 400)
    ada.post("/jobs/retry", {"ref": "x"}, 400)
    assert "not where it was" in ada.get("/job?id=nothing", 404).text
    ada.get("/queues?page=-3")


def test_users_text_stays_text_and_secrets_stay_hidden(app, guest, server):
    server.client.sadd("resque:queues", MARKUP)
    job = {"class": MARKUP, "args": [MARKUP, {"password": "hunter2"}, "\ud800"]}
    server.client.rpush(f"resque:queue:{MARKUP}", json.dumps(job), b"\xff not JSON")
    add_failure(server.client, MARKUP, job["args"][:2], MARKUP, f"{MARKUP} hunter2")
    server.client.rpush("resque:failed", b"\xff", '{"backtrace": 7, "payload": []}')
    add_failure(server.client, "odd\ud800", ["\ud800"], "E\ud800", "\ud800", queue="\ud800")
    add_failure(server.client, "old", failed_at="0001/01/01 00:00:00 UTC", backtrace=[1, None])
    guest.http.set_cookie("jobpool_zone", "America/Lima")
    guest.get("/jobs?state=failed").follow("old")
    pages = [guest.get(page) for page in ("/", "/queues", "/failures", "/jobs?state=failed")]
    pages += [pages[2].follow(f"{MARKUP} ***"), guest.get("/jobs?state=all&q=onerror")]
    for page in pages:
        assert MARKUP in page.text
        assert "<img src=x" not in page.source and "hunter2" not in page.source
        assert not re.search(r"<style|<script>|\sstyle=|(src|href)=\"(https?:)?//", page.source)
    guest.get("/jobs").follow("(unreadable)")

    right, wrong = (guest.get(f"/jobs?state=all&q={guess}") for guess in ("hunter", "hunted"))
    assert right.source.replace("hunter", "hunted") == wrong.source


def test_a_group_is_deleted_after_asking_and_later_failures_are_kept(ada, server, caplog):
    for number in range(3):
        add_failure(server.client, "jobs.[charge]", [number])
    add_failure(server.client, "jobs.mail", exception="OSError")
    groups = ada.get("/failures")
    assert groups.follow("jobs.[charge] KeyError").text.count("KeyError no") == 3

    question = groups.press("Delete")
    assert "Delete 3 failed jobs of jobs.[charge] with KeyError?" in question.text
    assert server.client.llen("resque:failed") == 4
    add_failure(server.client, "jobs.[charge]", ["later"])
    assert "Deleted 3 failed jobs of" in question.press("Delete 3 failed jobs").text
    assert server.client.llen("resque:failed") == 2
    assert re.search(r"WARNING.*deleted 3 job.*charge.*for 'ada at 127.0.0.1'", caplog.text)
    assert "Deleted 3" not in ada.get("/failures").text


def test_one_failure_or_a_selection_is_retried(ada, site):
    for number in range(4):
        add_failure(site.redis, args=[number])
    listed = ada.get("/jobs?state=failed").press("Retry", 0, ticking=[1])
    assert [job["args"] for job in site.waiting()] == [[3]]
    listed.press("Retry", -1, ticking=[0, 2]).press("Retry 2 failed jobs")
    assert sorted(job["args"] for job in site.waiting()) == [[0], [2], [3]]
    assert "Nothing was selected" in listed.press("Retry", -1).text


def test_jobs_are_found_run_and_cancelled_and_a_queue_emptied(ada, app, site):
    remind = app.job(name="remind", keep_result=60)(lambda who: None)
    later = remind.options(delay=3600).enqueue("grace")
    remind.enqueue_many([("ada",), ("alan",)])
    assert '"alan"' not in ada.get("/search?q=GRACE").text
    page = ada.get(f"/search?q={later.id}").press("Run now")
    assert later.status().state == "waiting"
    question = page.press("Cancel")
    assert "Cancel 1 job named remind?" in question.text
    question.press("Cancel 1 job")
    assert later.status().state == "cancelled"

    question = ada.get("/queues").press("Clear")
    assert "Discard 2 waiting jobs in default?" in question.text
    question.press("Discard 2 waiting jobs")
    assert site.waiting() == []


def test_the_overview_says_what_is_wrong_and_pages_show_a_pools_work(ada, app, site):
    site.app("""
        import json

        @app.job(keep_result=60, retries=1, backoff=[0])
        def parse(text, password):
            try:
                json.loads(text)
            except ValueError as error:
                raise KeyError("unreadable") from error

        @app.job(keep_result=60)
        def slow():
            jobpool.current_job().progress(0.4)
            hold("slow")

        @app.cron("0 3 1 1 *", tz="Asia/Tokyo")
        def yearly():
            note("yearly")
    """)
    assert "No pool is running" in ada.get("/").text
    site.start(env={"JOBPOOL_RELEASE": "r42"})
    until(lambda: "All is well" in ada.get("/").text)

    schedules = until(lambda: "Asia/Tokyo" in (page := ada.get("/schedules")).text and page)
    schedules.press("Run now")
    site.await_event("note", "yearly")

    id = site.python("print(jobs.parse.enqueue('<', 'hunter2').id); jobs.slow.enqueue()")
    until(lambda: re.search(r"r42.*busy jobs\.slow 40%", ada.get("/pools").text))
    until(lambda: "jobs.parse" in ada.get("/figures").text)
    site.open("slow")
    until(site.failures)
    job = until(lambda: "password" in (page := ada.get(f"/job?id={id}").text) and page)
    assert "hunter2" not in job  # although only the pool has the job's code
    assert re.search(r"KeyError 'unreadable' parse \S+jobs\.py:\d+ raise KeyError", job)
    assert re.search(r"caused by \S*JSONDecodeError.* 3 calls in libraries.*#2 .*#1 ", job)

    site.push("note", 1, queue="nobodys")
    ada.get("/queues").press("Pause", 1)
    overview = ada.get("/").text
    assert "1 problem" in overview and "The queue nobodys has 1 job waiting" in overview
    assert "The queue default is paused" in overview and "1 job failed for good" in overview
    assert "deployed r42" in overview
    ada.get("/queues").press("Pause all").press("Pause all queues").press("Resume all")


def test_a_job_is_found_by_its_arguments_as_they_are_shown(ada, guest, app):
    mail = app.job(name="mail")(lambda to, order: None)
    for order in (7001, 7002):
        mail.enqueue("ada@example.org", order=order)
    for user in (ada, guest):
        found = user.get('/search?q="ada@example.org", order=7002').text
        assert found.count("order=") == 1 and "order=7002" in found


def test_the_overview_counts_the_problems_that_it_sums_up(ada, site):
    for number in range(7):
        site.push("note", queue=f"q{number}")
    ada.post("/pause", {"queue": "idle"})
    overview = ada.get("/").text
    assert "8 problems and 1 thing to look at" in overview and "Waiting 7 in 7 queues" in overview
    assert "And 4 more queues." in overview and "And 1 more queue." in overview


def test_a_mount_whose_path_needs_quoting_keeps_its_links(app):
    site = flask.Flask("site")
    site.register_blueprint(Dashboard(app).flask(lambda _: User("ada")), url_prefix="/a b#é")
    user = Visitor(site.test_client(), quote("/a b#é"), "http://localhost")
    job = app.job(name="remind", keep_result=60)(lambda: None).enqueue()
    after = user.get("/jobs").follow("remind").press("Cancel").press("Cancel 1 job")
    assert "remind cancelled" in after.text and job.id in after.text


def test_limits_and_batches_are_shown_and_a_batch_is_cancelled(ada, app):
    limit = Limit("partner", per="api_key")
    call = app.job(name="call", limit=limit)(lambda api_key: None)
    with app.batch() as batch:
        call.options(batch=batch).enqueue_many([("hunter2",)] * 3)
    for page in (ada.get("/limits"), ada.get("/jobs")):
        assert "partner" in page.text and "hunter2" not in page.source
    ada.get("/batches").press("Cancel").press("Cancel a batch with 3 pending jobs")
    assert batch.status().state == "cancelled"


@pytest.mark.parametrize("count", [12_000, pytest.param(60_000, marks=pytest.mark.full)])
def test_a_page_reads_and_shows_a_bounded_part_of_a_backlog(ada, server, count):
    BACKLOG["fill"](server.client, count)
    for page in PAGES:
        before = server.client.info("stats")["total_net_output_bytes"]
        assert len(ada.get(page).source) < 200_000, page
        assert server.client.info("stats")["total_net_output_bytes"] - before < 6e6, page
    assert f"of the newest 10,000 of {count:,}" in ada.get("/failures").text
    assert ada.get("/jobs").text.count("@example.org") == 50
    assert "51\N{EN DASH}" in ada.get("/queues").follow("Next").text

    page = ada.get("/jobs?state=failed&q=user7@")
    while "user7@example.org" not in page.text:
        assert re.search(rf"Looked at [\d,]+ of {count:,}", page.text)
        page = page.follow("Keep looking")
