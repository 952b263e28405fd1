"""The pages on jobs: their code blocks, put into the files that their first lines name, work."""

import re
import sys
from collections import defaultdict
from pathlib import Path

PAGES = ["jobs", "arguments", "retries", "scheduling", "results", "async", "context", "testing"]
PAGES += ["batches"]
MANUAL = "".join((Path(__file__).parents[2] / f"docs/{page}.md").read_text() for page in PAGES)
# The rest of that page needs Django 6, and is run by tests/django_tasks.
MANUAL += (Path(__file__).parents[2] / "docs/django.md").read_text().partition("## Django's")[0]
SETTINGS = """
    INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
"""
REGISTER = """
import django, django.core.management, jobpool
django.setup()
django.core.management.call_command("migrate")
import views
with jobpool.testing.isolated() as queue:
    views.register("a@example.org")
    assert [job.args for job in queue.jobs] == [["a@example.org"]]
"""


def test_the_manuals_examples_run(site):
    files = defaultdict(str)
    for block in re.findall(r"```(?:python|yaml)\n(.*?)```", MANUAL, re.DOTALL):
        files[re.match(r"# (\S+)", block)[1]] += block
    assert set(files) == {"jobs.py", "producer.py", "pool.yml", "test_jobs.py", "views.py"}
    for name, text in files.items():
        site.write(name, text)

    assert "3 passed" in site.run("-m", "pytest", "test_jobs.py", program=sys.executable).stdout
    site.start()
    site.run("producer.py", program=sys.executable)
    site.write("settings.py", SETTINGS)
    django = {"program": sys.executable, "env": {"DJANGO_SETTINGS_MODULE": "settings"}}
    site.run("-c", REGISTER, **django)
    for block in re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL):
        path = f"{Path(sys.executable).parent}:{site.env['PATH']}"
        site.run("-ec", block, program="sh", env={"PATH": path})
    assert not site.failures()
