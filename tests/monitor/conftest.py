import json

import pytest


@pytest.fixture
def status(site):
    return lambda: json.loads(site.run("status", "--json").stdout)


@pytest.fixture
def queue(status):
    return lambda name: next(each for each in status()["queues"] if each["name"] == name)
