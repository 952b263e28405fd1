"""Jobs as Rails and other producers write them."""

import json
import re
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs/migration.md"


def test_the_recipe_for_active_job_runs(site):
    [recipe] = re.findall(r"```python\n([^`]*JobWrapper.*?)```", MANUAL.read_text(), re.DOTALL)
    site.app(f"def welcome(user, *, locale): record('welcome', [user, locale])\n{recipe}")
    arguments = [
        {"_aj_globalid": "gid://shop/User/7"},
        {"locale": "de", "_aj_ruby2_keywords": ["locale"]},
    ]
    job = {"job_class": "WelcomeJob", "job_id": "5f0c", "queue_name": "default"}
    wrapper = "ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper"
    payload = {"class": wrapper, "args": [job | {"arguments": arguments, "executions": 0}]}
    site.redis.rpush("resque:queue:default", json.dumps(payload))
    site.start()
    site.await_event("welcome", ["7", "de"])


def test_null_stands_for_no_arguments(site):
    site.redis.rpush("resque:queue:default", '{"class":"jobs.note","args":null}')
    site.start()
    site.await_event("note")
