"""The benchmark's app with a no-op under a limit, whose bounds it never reaches."""

import jobpool
from bench import work
from bench.contenders.jobpool import app


@app.job(limit=jobpool.Limit("bench", rate="1000000/s", running=1000, per="tenant"))
def noop(number: int, tenant: int) -> None:
    work.noop(number)
