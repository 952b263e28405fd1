from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest.mock import patch
from uuid import UUID

import pytest
from django.db import transaction
from shop import bank, jobs
from shop.models import Customer, Payment

import jobpool

NOON = datetime.now(UTC).replace(hour=12, minute=0)


@pytest.fixture
def post(client, django_capture_on_commit_callbacks):
    """A request, followed by what its commit would do: a test's transaction has none."""

    def post(path, **form):
        with django_capture_on_commit_callbacks(execute=True):
            return client.post(path, form).json()

    return post


@pytest.fixture
def ada():
    return Customer.objects.create(email="ada@example.org").id


def test_signing_up_sends_mail(post, jobpool_queue, mailoutbox):
    customer = UUID(post("/customers", email="bob@example.org")["customer"])
    assert [(job.name, job.args) for job in jobpool_queue.jobs] == [
        ("shop.jobs.welcome", [customer])
    ]
    jobpool_queue.drain()
    assert [mail.to for mail in mailoutbox] == [["bob@example.org"]]


def test_no_mail_follows_a_rollback(django_capture_on_commit_callbacks, ada, jobpool_queue):
    with django_capture_on_commit_callbacks(execute=True), transaction.atomic():
        jobs.welcome.enqueue_on_commit(ada)
        transaction.set_rollback(True)
    assert jobpool_queue.jobs == []


def test_a_moved_visit_has_one_reminder(post, ada, jobpool_queue, mailoutbox):
    first, second = NOON + timedelta(days=3), NOON + timedelta(days=10)
    post(f"/customers/{ada}/visit", at=first.isoformat())
    post(f"/customers/{ada}/visit", at=second.isoformat())
    [reminder] = jobpool_queue.jobs
    assert timedelta(seconds=reminder.delay).days in (8, 9)
    jobpool_queue.drain()
    assert [mail.body for mail in mailoutbox] == [f"See you on {second:%d %B} at 12:00."]


def test_a_cancelled_visit_has_none(client, post, ada, jobpool_queue, mailoutbox):
    job = post(f"/customers/{ada}/visit", at=(NOON + timedelta(days=3)).isoformat())["job"]
    assert post(f"/customers/{ada}/visit/cancel") == {"cancelled": True}
    assert jobpool_queue.jobs == []
    jobpool_queue.drain()
    assert mailoutbox == []
    assert client.get(f"/jobs/{job}").json()["state"] == "cancelled"


def test_a_declined_card_is_tried_once(client, post, ada, jobpool_queue):
    job = post(f"/customers/{ada}/payments", card="4000000000000002", amount="9.90")["job"]
    with pytest.raises(jobpool.Fail):
        jobpool_queue.drain()
    shown = client.get(f"/jobs/{job}").json()
    assert (shown["state"], shown["errors"]) == ("failed", ["the card ending in 0002 was declined"])
    assert not Payment.objects.exists()


def test_a_bank_that_is_down_is_tried_again(post, ada, jobpool_queue):
    post(f"/customers/{ada}/payments", card="4242424242424242", amount="9.90")
    with patch.object(bank, "charge", side_effect=[ConnectionError, ConnectionError, None]):
        jobpool_queue.drain()
    assert Payment.objects.get().amount == Decimal("9.90")


def test_an_export_shows_its_progress(client, jobpool_queue):
    Customer.objects.bulk_create(Customer(email=f"{n}@example.org") for n in range(4))
    job, seen = jobs.export.enqueue(page_size=1).id, []
    with patch("csv.writer") as writer:  # to look at the job while it runs
        writer().writerows = lambda rows: seen.append(client.get(f"/jobs/{job}").json())
        jobpool_queue.drain()
    assert [each["progress"] for each in seen] == [None, 0.25, 0.5, 0.75]
    assert {each["state"] for each in seen} == {"running"}


def test_an_export_has_every_customer(client, post, ada, jobpool_queue):
    job = post("/exports")["job"]
    assert client.get(f"/jobs/{job}").json()["state"] == "waiting"
    jobpool_queue.drain()
    shown = client.get(f"/jobs/{job}").json()
    assert (shown["progress"], shown["result"]) == (1, f"ada@example.org,{ada}\r\n")
