"""What a job changes for its whole process does not reach the next job."""

import pytest

from support.shop import shops

STATE = """
import decimal, locale, pickle, socket, sys
from os import chdir

@app.job
def look():
    assert chdir in os.supports_fd
    os.umask(mask := os.umask(0))
    record("state", [
        os.getcwd(), mask, os.getenv("TZ"), time.tzname, locale.setlocale(locale.LC_ALL),
        socket.getdefaulttimeout(), sys.getrecursionlimit(), decimal.getcontext().prec,
    ])

@app.job
def change():
    pickle.loads(pickle.dumps(chdir))("state")
    chdir("..")
    chdir("state")
    os.umask(0o777 - 0o700)
    os.environ["TZ"] = "XYZ-9"
    time.tzset()
    locale.setlocale(locale.LC_ALL, "C")
    socket.setdefaulttimeout(77)
    sys.setrecursionlimit(7777)
    decimal.getcontext().prec = 2
    look()

@app.job
def import_late():
    import late
"""


@pytest.mark.matrix
@shops("native", "rq-no-fork", "custom")
def test_the_next_job_finds_the_process_as_it_was(shop, site):
    site.env["LC_ALL"] = "C.UTF-8"
    shop.start(STATE)
    for job in ["look", *["change", "look"] * 20]:
        shop.enqueue(job)
    site.await_event("state", count=41)
    first, *rest = site.values("state")
    assert all(before != changed for before, changed in zip(first, rest[0], strict=True))
    assert rest[1::2] == [first] * 20


def test_what_an_import_sets_up_stays(shop, site):
    site.write("late.py", "import socket; socket.setdefaulttimeout(55)")
    shop.start(STATE)
    shop.enqueue("import_late")
    shop.enqueue("look")
    assert site.await_event("state")["value"][5] == 55


LAZY_CLIENT = """
import functools

@functools.cache
def client():
    os.environ.update(CREDENTIALS="key.json", PATH=os.environ["PATH"] + ":tools")

@app.job
def call():
    client()
    record("called", [os.getenv("CREDENTIALS"), os.environ["PATH"].endswith(":tools")])
"""


def test_a_client_that_is_made_on_first_use_keeps_its_variables(shop, site):
    shop.start(LAZY_CLIENT)
    shop.enqueue("call")
    shop.enqueue("call")
    site.await_event("called", count=2)
    assert site.values("called") == [["key.json", True]] * 2


DJANGO = """
import django, django.conf
from django.urls import get_script_prefix, get_urlconf, set_script_prefix, set_urlconf
from django.utils import timezone, translation

django.conf.settings.configure(TIME_ZONE="UTC")
django.setup()
__import__("django.db")
translation.activate("nl")

@app.job
def look():
    zone = timezone.get_current_timezone_name()
    record("active", [translation.get_language(), zone, get_script_prefix(), get_urlconf()])

@app.job
def activate():
    translation.activate("de")
    timezone.activate("Asia/Tokyo")
    set_script_prefix("/tenant")
    set_urlconf("tenant.urls")
    look()

@app.job
def deactivate():
    translation.deactivate()

@app.job
async def activate_async():
    activate()
"""


@shops("native", slow=["rq-no-fork", "custom"])
def test_what_a_job_activates_in_django_ends_with_it(shop, site):
    shop.start(DJANGO)
    jobs = ["activate", "look", "deactivate", "look"]
    for job in jobs + (["activate_async", "look"] if shop.engine == "native" else []):
        shop.enqueue(job)
    shop.settle()
    changed, as_imported = ["de", "Asia/Tokyo", "/tenant/", "tenant.urls"], ["nl", "UTC", "/", None]
    after_async = [changed, as_imported] if shop.engine == "native" else []
    assert site.values("active") == [changed, as_imported, as_imported, *after_async]
