"""docs/jobs.md: its code blocks, put into the files that their first lines name, do work."""

import re
import sys
from collections import defaultdict
from pathlib import Path

MANUAL = (Path(__file__).parents[2] / "docs/jobs.md").read_text()


def test_the_manuals_examples_run(site):
    files = defaultdict(str)
    for block in re.findall(r"```(?:python|yaml)\n(.*?)```", MANUAL, re.DOTALL):
        files[re.match(r"# (\S+)", block)[1]] += block
    assert set(files) == {"jobs.py", "producer.py", "pool.yml", "test_jobs.py"}
    for name, text in files.items():
        site.write(name, text)

    assert "3 passed" in site.run("-m", "pytest", "test_jobs.py", program=sys.executable).stdout
    site.start()
    site.run("producer.py", program=sys.executable)
    for block in re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL):
        path = f"{Path(sys.executable).parent}:{site.env['PATH']}"
        site.run("-ec", block, program="sh", env={"PATH": path})
    assert not site.failures()
