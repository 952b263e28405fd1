"""Jobs as Rails and other producers write them."""

import json
import re
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[2] / "docs/migration.md"
RAILS = """
    require "active_job"
    ActiveJob::Base.queue_adapter, ActiveJob::Base.logger = :resque, Logger.new(nil)
    GlobalID.app = "shop"
    User = Struct.new(:id) { include GlobalID::Identification }

    class WelcomeJob < ActiveJob::Base
      def perform(user, locale:); end
    end
    WelcomeJob.perform_later(User.new(7), locale: "de")
    WelcomeJob.perform_later(User.new(8), locale: [:de, Date.new(2030, 1, 2), {a: 1}])
"""
# Debian has Active Job but not the resque gem. This prints what that would push.
RESQUE = """
    require "json"
    module Resque
      def self.enqueue_to(_queue, job, *args) = puts(JSON.dump(class: job.to_s, args: args))
    end
"""


@pytest.fixture
def recipe(site):
    [recipe] = re.findall(r"```python\n([^`]*JobWrapper.*?)```", MANUAL.read_text(), re.DOTALL)
    site.app(f"def welcome(user, *, locale): record('welcome', [user, locale])\n{recipe}")


@pytest.mark.full
def test_the_recipe_runs_what_the_real_active_job_writes(site, recipe):
    site.write("resque.rb", RESQUE)
    site.write("rails.rb", RAILS)
    site.redis.rpush(
        "resque:queue:default", *site.run("-I.", "rails.rb", program="ruby").stdout.splitlines()
    )
    site.run("--burst")
    assert site.values("welcome") == [["7", "de"], ["8", ["de", "2030-01-02", {"a": 1}]]]


def test_the_recipe_for_active_job_runs(site, recipe):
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
