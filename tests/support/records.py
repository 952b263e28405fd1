"""What jobs with records, and cancelled ones, leave in Redis."""

import pytest

import jobpool
from support.waiting import until


def own_keys(site):
    lasting = {"tickets", "beats", "steady", "taken", "bell", "alarm", "next_due"}
    lasting |= {"pools", "pool_reports", "history", "job_history", "deploys", "parameters"}
    return {key.decode().split(":")[2] for key in site.redis.keys("resque:jobpool:*")} - lasting


def assert_cancelled(handle):
    with pytest.raises(jobpool.JobFailed, match="JobCancelled"):
        handle.result(30)
    assert handle.status().state == "cancelled"


def assert_nothing_is_left(site):
    until(lambda: own_keys(site) <= {"record", "result", "latest", "removed"})
    assert site.waiting() == site.failures() == site.events("failure") == []
