"""`jobpool.testing` inside the transaction of a Django test, on both kinds of database."""

import sys

import pytest

from support.postgres import PostgresServer

TESTS = """
    import jobpool
    from asgiref.sync import sync_to_async
    from django.contrib.auth.models import Group
    from django.db import connection, transaction
    from django.test import TestCase

    app = jobpool.App()

    @app.job
    def copy(name):
        Group.objects.create(name=Group.objects.get(name=name).name + "+")

    @app.job
    async def acopy(name):
        group = await Group.objects.aget(name=name)
        await Group.objects.acreate(name=group.name + "+")
        await sync_to_async(copy.enqueue_on_commit)(name + "+")

    @app.job
    def chain(name):
        with transaction.atomic():
            copy.enqueue_on_commit(name)
        with transaction.atomic():
            copy.enqueue_on_commit("rolled back")
            transaction.set_rollback(True)

    @app.job(retries=1)
    def resumes(name):
        job = jobpool.current_job()
        if not job.cursor:
            job.checkpoint(name)
            raise KeyError
        copy.options(batch=job.batch).enqueue_on_commit(job.cursor)

    def names():
        return sorted(Group.objects.values_list("name", flat=True))

    class Jobs(TestCase):
        def setUp(self):
            self.queue = self.enterContext(jobpool.testing.isolated(app))
            self.assertEqual(names(), [])
            Group.objects.create(name="a")

        def test_an_async_job_and_a_plain_one(self):
            before = connection.connection
            acopy.enqueue("a")
            self.queue.drain()
            self.assertEqual(names(), ["a", "a+", "a++"])
            self.assertIs(connection.connection, before)

        async def test_from_async_code(self):
            await acopy.aenqueue("a")
            await sync_to_async(self.queue.drain)()
            self.assertEqual(await Group.objects.acount(), 3)

        def test_a_checkpoint_does_not_wait_for_the_tests_transaction(self):
            with self.captureOnCommitCallbacks(execute=True), app.batch() as batch:
                resumes.options(batch=batch).enqueue_on_commit("a")
                copy.options(after=batch.succeeded).enqueue("a+")
            self.queue.drain()
            self.assertEqual(names(), ["a", "a+", "a++"])

        def test_what_a_job_enqueues_on_commit_is_sent_once(self):
            with self.captureOnCommitCallbacks(execute=True):
                chain.enqueue("a")
                self.queue.drain()
            self.assertEqual((names(), self.queue.jobs), (["a", "a+"], []))
"""


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    if request.param == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    server = PostgresServer()
    request.addfinalizer(server.stop)
    return server.start().django


@pytest.mark.matrix
def test_jobs_work_inside_the_tests_transaction(site, database):
    settings = f"""
        INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
        DATABASES = {{"default": {database}}}
    """
    site.write("settings.py", settings)
    site.write("tests.py", TESTS)
    done = site.run("-m", "django", "test", "--settings", "settings", program=sys.executable)
    assert "Ran 4 tests" in done.stderr
    assert not site.redis.keys()
