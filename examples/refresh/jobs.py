"""A weekly job that fans out into a small async job for each account. In this folder:

seq 200000 > accounts.txt
export JOBPOOL_REDIS=embedded
jobpool &
jobpool enqueue jobs.refresh_all    # or wait for Sunday
jobpool top
"""

import asyncio

import jobpool

app = jobpool.App()


@app.job(queue="refresh", timeout=30, retries=2)
async def refresh(account: int) -> None:
    await asyncio.sleep(0.001)  # where a request to another service would be


@app.cron("0 3 * * sun", tz="Europe/Berlin")
def refresh_all() -> None:
    # If this is interrupted it starts over, and the ids keep out the jobs that still wait.
    with open("accounts.txt") as lines:
        accounts = ((int(line),) for line in lines)
        added = refresh.enqueue_many(accounts, id=lambda account: f"refresh:{account}")
    print(f"enqueued {added} refreshes")
