import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/tenants"


def test_the_example_runs(site):
    for name in ("jobs.py", "pool.yml"):
        site.write(name, (EXAMPLE / name).read_text())
    site.push("publish", "acme", 2000)
    site.start()
    site.await_log("delivered event 0 to acme")
    site.push("publish", "globex", 3)
    site.push("import_rows", "acme", 1200)
    site.await_log("mail to acme: 3 of 3 chunks were imported")
    site.await_log("delivered event 2 to globex")
    events = [int(n) for n in re.findall(r"event (\d+) to acme", site.log())]
    assert events[:10] == list(range(10)) and len(events) < 2000


@pytest.mark.full
def test_the_manuals_example_runs(site):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/limits.md").read_text(), re.DOTALL)
    site.write("jobs.py", blocks[0])
    site.run("-c", "import jobs; jobs.deliver.enqueue('acme', 7)", program=sys.executable)
    assert "event 7 for acme" in site.run("--burst").stdout
