"""examples/django: its own tests, and the same stories on a real pool and PostgreSQL."""

import shutil
import sys
from pathlib import Path

import pytest

from support.postgres import PostgresServer

EXAMPLE = Path(__file__).parents[2] / "examples/django"
VISITOR = """
import time, django, jobpool
django.setup()
from datetime import UTC, datetime, timedelta
from django.test import Client
from shop import jobs
from shop.models import Payment

client = Client(HTTP_HOST="localhost")

def ended(reply):
    while (job := client.get(f"/jobs/{reply.json()['job']}").json())["state"] in (
        "scheduled", "waiting", "running"
    ):
        time.sleep(0.02)
    return job

ada = client.post("/customers", {"email": "ada@example.org"}).json()["customer"]
def visit(**after):
    return client.post(f"/customers/{ada}/visit", {"at": datetime.now(UTC) + timedelta(**after)})
def pay(card):
    return ended(client.post(f"/customers/{ada}/payments", {"card": card, "amount": "9.90"}))

booked = visit(days=5)
assert client.post(f"/customers/{ada}/visit/cancel").json() == {"cancelled": True}
assert ended(booked)["state"] == "cancelled"
visit(days=5)
assert ended(visit(days=1, seconds=0.2))["state"] == "succeeded"

assert pay("4000000000000002")["errors"] == ["the card ending in 0002 was declined"]
assert pay("4242424242424242")["state"] == "succeeded"
assert str(Payment.objects.get().amount) == "9.90"

export = ended(client.post("/exports"))
assert (export["progress"], export["result"].strip()) == (1, f"ada@example.org,{ada}")
"""


@pytest.fixture
def example(site):
    (site.path / "jobs.py").unlink()
    shutil.copytree(EXAMPLE, site.path, dirs_exist_ok=True)
    site.env = {name: value for name, value in site.env.items() if not name.startswith("PG")}
    return site


def run_its_tests(site):
    assert "8 passed" in site.run("-m", "pytest", program=sys.executable).stdout
    assert not site.redis.keys()


def test_on_sqlite(example):
    run_its_tests(example)


@pytest.mark.full
def test_on_postgresql_and_then_with_a_pool(example, request):
    database = PostgresServer()
    request.addfinalizer(database.stop)
    example.env |= {"PGHOST": database.start().host, "PGUSER": "postgres", "PGDATABASE": "postgres"}
    run_its_tests(example)

    example.env["DJANGO_SETTINGS_MODULE"] = "settings"
    example.run("manage.py", "migrate", program=sys.executable)
    example.start()
    example.run("-c", VISITOR, program=sys.executable)
    assert database.query("select email from shop_customer") == ["ada@example.org"]
    assert [example.log().count(f"Subject: {s}") for s in ("Welcome", "Your visit")] == [1, 1]
    assert [failure["exception"] for failure in example.failures()] == ["Fail"]
    assert not example.redis.zcard("resque:jobpool:delayed")
