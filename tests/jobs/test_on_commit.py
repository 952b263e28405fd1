"""`enqueue_on_commit`, on Django's real transactions."""

PRODUCER = """
    import contextlib, django, pytest, redis, os
    from django.conf import settings
    from django.db import transaction

    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    settings.configure(DATABASES={"default": database, "other": {**database}})
    note, server = jobs.note, redis.Redis.from_url(os.environ["REDIS_URL"])
    waiting = lambda: server.llen("resque:queue:default")

    holder = note.options(id="held").enqueue_on_commit("at once")
    assert waiting() == 1
    with transaction.atomic():
        value = ["as it was"]
        print(note.enqueue_on_commit(value).id)
        value.clear()
        second = note.options(id="held").enqueue_on_commit("left out")
        cancelled = note.enqueue_on_commit("cancelled")
        assert cancelled.cancel() and not cancelled.cancel() and not cancelled.enqueued
        with pytest.raises(jobpool.BadPayload):
            note.enqueue_on_commit(object())
        with contextlib.suppress(KeyError), transaction.atomic():
            note.enqueue_on_commit("rolled back")
            raise KeyError
        assert waiting() == 1
    assert waiting() == 2 and not second.enqueued and second.run == holder.run
    with transaction.atomic("other"):
        note.options(using="other").enqueue_on_commit("other")
        assert waiting() == 2
    with transaction.atomic():
        sent = note.enqueue_on_commit("cancelled after the commit")
    assert waiting() == 4 and sent.cancel()
"""


def test_a_job_is_checked_now_and_sent_after_the_commit(site):
    run = site.python(PRODUCER)
    assert [job["args"] for job in site.waiting()] == [["at once"], [["as it was"]], ["other"]]
    assert site.waiting()[1]["jobpool"]["run"] == run
