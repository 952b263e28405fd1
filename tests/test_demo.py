import re
import sys
from pathlib import Path

import pytest

TOUR = Path(__file__).parents[1] / "examples/demo/tour.py"


@pytest.mark.full
def test_the_demo_shows_a_job_surviving_its_worker_and_stops_by_itself(site):
    output = site.run(TOUR, program=sys.executable, env={"TMPDIR": str(site.path)}).stdout
    assert len(re.findall(r"worker \d+ welcomed", output)) == 3
    killed = re.search(r"killed worker (\d+)", output)[1]
    assert re.search(r"worker (\d+) finished the report", output)[1] != killed
    assert output.endswith("stopped\n")
    assert not site.processes()
    assert not site.redis.dbsize()
