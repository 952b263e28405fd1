"""A pool and its producers use one Redis, or one of them says why not."""

import sys

import pytest

NO_URL = {"REDIS_URL": "unix:///nonexistent"}


@pytest.mark.matrix
@pytest.mark.parametrize("cwd", ["project/scripts/nightly", "elsewhere"])
def test_a_producer_in_another_folder_finds_the_projects_file(site, cwd):
    site.path.joinpath("pool.yml").unlink()
    site.write(f"{cwd}/.keep", "")
    site.app(name="project/jobs.py")
    site.write("project/pool.yml", "default: 1\nsettings: {redis: embedded, namespace: shop}")
    site.start(cwd="project", env=NO_URL)
    env = NO_URL | {"PYTHONPATH": str(site.path / "project")}
    site.run("-c", "import jobs; jobs.note.enqueue(1)", program=sys.executable, cwd=cwd, env=env)
    site.await_event("note", 1)


def test_a_variable_that_the_import_sets_too_late_for_the_pool_is_refused(site):
    site.config("default: 1\nsettings: {redis: '${QUEUE_URL:-embedded}'}")
    site.app("os.environ.setdefault('QUEUE_URL', os.environ['REDIS_URL'])")
    assert "dotenv run jobpool" in site.run(status=2).stderr

    site.start(env={"QUEUE_URL": site.server.url})
    site.python("jobs.note.enqueue(1)")
    site.await_event("note", 1)


def test_without_a_setting_both_follow_a_variable_that_the_import_sets(site):
    site.app(f"os.environ['REDIS_URL'] = {site.server.url!r}")
    site.start(env=NO_URL)
    site.python("jobs.note.enqueue(1)", env=NO_URL)
    site.await_event("note", 1)
