"""The benchmark's app, with a job for each feature that needs one."""

import asyncio

import jobpool
from bench import ledger, work
from bench.contenders.jobpool import app


@app.job(retries=1)
def flaky(number: int) -> None:
    work.begin(number)
    if ledger.attempts[number] == 1:
        raise jobpool.Retry(delay=0)
    work.end(number)


@app.job()
async def doze(number: int, seconds: float) -> None:
    work.begin(number)
    await asyncio.sleep(seconds)
    work.end(number)
