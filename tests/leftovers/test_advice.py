"""`status` says where jobs waste memory and time, and the remedy that it gives works."""

import re

import pytest

from support import until
from support.shop import shops

LATE = """
@app.job
def report():
    import heavy
    record("reported")
"""


@pytest.mark.matrix
@shops("native", "rq", slow=["fork_per_job", "rq-no-fork", "custom"])
def test_status_names_a_late_import_with_its_cost_and_the_line_that_preloads_it(shop, site):
    site.write("heavy.py", "import time, part; time.sleep(0.1)")
    site.write("part.py", "DATA = b'x' * (20 << 20)")
    shop.start(LATE)
    shop.enqueue("report")
    site.await_event("reported")
    [note] = shop.notes()
    milliseconds, memory = re.search(r"heavy \(([\d,]+)ms, ([\d.]+)MiB\)", note).groups()
    assert int(milliseconds.replace(",", "")) >= 100
    assert 19 < float(memory) < 25
    assert "part" not in note
    assert "`app: [jobs, heavy" in note

    config, line = site.path / "pool.yml", re.search("`(.*?)`", note)[1]
    config.write_text(config.read_text().replace("app: jobs", line))
    site.run("swap")
    shop.enqueue("report")
    site.await_event("reported", count=2)
    assert not [note for note in shop.notes() if "heavy" in note]


@pytest.mark.matrix
@shops("native", "rq-no-fork")
def test_status_says_that_reading_preloaded_data_costs_each_worker(shop, site):
    code = """
ROWS = [str(number).rjust(500) for number in range(110_000)]

@app.job
def read():
    record("read", sum(map(len, ROWS)))
"""
    shop.start(code, "max_memory: 30MB")
    shop.enqueue("read")
    [note] = until(shop.notes)
    assert "of default after only 1 job(s)" in note
    assert "preloaded data" in note
    assert "raise max_memory" in note

    config = site.path / "pool.yml"
    config.write_text(config.read_text().replace("30MB", "300MB"))
    site.run("reload")
    assert shop.notes() == []


def test_an_import_that_fails_points_at_the_job_and_is_no_note(shop, site):
    site.write("heavy.py", "import missing")
    shop.start(LATE)
    shop.enqueue("report")
    [failure] = until(site.failures)
    assert "heavy.py" in str(failure["backtrace"])
    assert "importlib" not in str(failure["backtrace"])
    assert "imports.py" not in str(failure["backtrace"])
    assert shop.notes() == []
