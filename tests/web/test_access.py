import re
import signal
import sys
from pathlib import Path

import flask
import httpx
import pytest

from jobpool.web import Dashboard
from support.dashboard import add_failure, start_web

DOCS = Path(__file__).parents[2] / "docs/dashboard.md"


def test_the_command_is_closed_but_to_its_tokens(site):
    process, link = start_web(site, "--host", "jobs.test", env={"JOBPOOL_WEB_READ_TOKEN": "look"})
    base, token = link.split("/?token=")
    with httpx.Client(base_url=base, trust_env=False) as http:
        for page in ("/", "/queues", "/nothing", "/?token=wrong", "/?token=", "/?token=%FF"):
            refused = http.get(page)
            assert refused.status_code == 401 and site.server.url not in refused.text
        assert http.post("/pause", data={"queue": "a"}, headers={"Origin": base}).status_code == 401

        entry = http.get(f"/queues?sort=name&token={token}")
        assert entry.headers["Location"] == "/queues?sort=name"
        cookie = entry.headers["Set-Cookie"]
        assert "HttpOnly" in cookie and "Secure" not in cookie and token not in cookie
        assert http.get("/queues").status_code == 200
        assert http.get("/", headers={"Host": "jobs.test"}).status_code == 200
        for page in ("/", link):
            assert http.get(page, headers={"Host": "other.test"}).status_code == 400
        assert http.post("/pause", data={"queue": "a"}, headers={"Origin": base}).status_code == 303
        assert "paused the queue 'a', for 'token holder at 127.0.0.1'" in site.log()

        http.get("/?token=look")
        assert "read-only" in http.get("/").text
        assert (
            http.post("/resume", data={"queue": "a"}, headers={"Origin": base}).status_code == 403
        )
        proxied = http.get(link, headers={"X-Forwarded-Proto": "https"})
        assert "Secure" in proxied.headers["Set-Cookie"]
    process.signal(signal.SIGTERM)
    assert process.wait() == 0


@pytest.mark.full
def test_the_command_names_what_keeps_it_from_starting(site):
    taken = f"127.0.0.1:{site.server.port}"
    assert f"cannot listen on {taken}" in site.run("web", "--bind", taken, status=1).stderr
    assert "--bind: " in site.run("web", "--bind", "nonsense", status=2).stderr
    same = {"JOBPOOL_WEB_TOKEN": "a", "JOBPOOL_WEB_READ_TOKEN": "a"}
    assert "must differ" in site.run("web", env=same, status=2).stderr
    site.write("jobs.py", "raise KeyError('a broken release')")
    _, link = start_web(site, "--redis", site.server.url, env={"JOBPOOL_WEB_TOKEN": "a b"})
    assert link.endswith("?token=a+b")
    assert httpx.get(link, follow_redirects=True, trust_env=False).status_code == 200


def test_a_change_needs_our_own_page_and_a_user_who_may(ada, guest, server):
    elsewhere = [
        {},
        {"Origin": "null"},
        {"Origin": "http://other.test"},
        {"Origin": "http://localhost:8000"},
        {"Origin": "http://localhost", "Sec-Fetch-Site": "same-site"},
    ]
    for headers in elsewhere:
        ada.post("/pause", {"queue": "mail"}, 403, headers)
    guest.post("/pause", {"queue": "mail"}, 403)
    ada.get("/pause?queue=mail", 405)
    assert not server.client.dbsize()

    behind_tls = {"Origin": "https://localhost"}
    host_rewritten = {"Origin": "https://jobs.test", "Sec-Fetch-Site": "same-origin"}
    for headers in (behind_tls, host_rewritten):
        assert "Paused the queue mail" in ada.post("/pause", {"queue": "mail"}, 200, headers).text
    assert "All is well" not in ada.post("/resume", {"back": "//other.test/"}).text


def test_a_read_only_user_is_offered_no_change(guest, server):
    add_failure(server.client)
    for page in ("/queues", "/failures", "/jobs?state=failed"):
        assert "formaction" not in guest.get(page).source


def test_an_access_check_must_name_the_user(app):
    site = flask.Flask("site")
    site.testing = True
    site.register_blueprint(Dashboard(app).flask(lambda request: True))
    with pytest.raises(TypeError, match=r"must return a jobpool\.web\.User or None, not True"):
        site.test_client().get("/")


DJANGO = """
import django
from django.conf import settings
apps = ["django.contrib." + name for name in ("auth", "contenttypes", "sessions")]
settings.configure(
    SECRET_KEY="k", ROOT_URLCONF="__main__", INSTALLED_APPS=apps,
    ALLOWED_HOSTS=["shop.example.org"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
)
django.setup()
EXAMPLE
from django.contrib.auth import models
from django.core.management import call_command
from django.test import Client
call_command("migrate", verbosity=0)
http = Client(enforce_csrf_checks=True, headers={"Host": "shop.example.org"})
assert http.get("/jobs/queues")["Location"] == "/admin/login/?next=%2Fjobs%2Fqueues"
sign_in = lambda: http.force_login(models.User.objects.create_superuser("ada"))
"""
FLASK = """
import flask
site = flask.Flask("site")
site.secret_key = "k"
site.config["SERVER_NAME"] = "shop.example.org"
site.before_request(lambda: flask.request.form.get("reads the body"))
site.get("/login")(lambda: flask.session.update(admin="ada") or "")
EXAMPLE
http = site.test_client()
sign_in = lambda: http.get("/login")
"""
FASTAPI = """
import fastapi, fastapi.testclient, types
site = fastapi.FastAPI()
def current_account(who: str = fastapi.Cookie("")):
    return types.SimpleNamespace(email=who, is_admin=bool(who))
EXAMPLE
http = fastapi.testclient.TestClient(site, "http://shop.example.org", follow_redirects=False)
sign_in = lambda: http.cookies.set("who", "ada")
"""
USE = """
pause = lambda origin: http.post(
    "/jobs/pause", data={"queue": "mäil", "back": "/jobs/queues"}, headers={"Origin": origin}
)
assert http.get("/jobs/").status_code in (302, 403)
assert pause("https://shop.example.org").status_code == 403
sign_in()
page = http.get("/jobs/")
assert 'href="/jobs/queues"' in page.text
assert "default-src 'none'" in page.headers["Content-Security-Policy"]
assert "--page" in http.get("/jobs/static/dashboard.css").text
assert pause("https://other.test").status_code == 403
assert pause("https://shop.example.org").headers["Location"] == "/jobs/queues"
assert "Resume mäil" in http.get("/jobs/queues?q=m%C3%A4").text
assert http.get("/jobs/", headers={"Host": "other.test"}).status_code in (400, 403, 404)
"""


@pytest.mark.parametrize(
    ("number", "frame"), [(0, DJANGO), (1, FLASK), (2, FASTAPI)], ids=["django", "flask", "fastapi"]
)
def test_the_manuals_mounts_work_behind_the_apps_login(site, number, frame):
    example = re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[number]
    site.push("note", 1, queue="mäil")
    done = site.run("-c", frame.replace("EXAMPLE", example) + USE, program=sys.executable)
    assert re.search("paused the queue 'mäil', for 'ada at ", done.stderr)
