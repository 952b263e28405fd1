"""Webhooks for many tenants, and an import in chunks with a mail at its end. In this folder:

export JOBPOOL_REDIS=embedded
jobpool &
jobpool enqueue jobs.publish '"acme"' 200      # takes 20 s, at 10 a second
jobpool enqueue jobs.publish '"globex"' 3      # does not wait for that
jobpool enqueue jobs.import_rows '"acme"' 5000
jobpool status
"""

import time

import jobpool

app = jobpool.App()

# Each tenant's endpoint takes ten requests a second, one at a time.
endpoints = jobpool.Limit("endpoints", rate="10/s", running=1, per="tenant")
# However many imports there are, they leave two of the four workers to the rest.
database = jobpool.Limit("database", running=2)

CHUNK = 500


def post(tenant: str, event: int, attempt: int) -> int:
    """Stands in for an HTTP request, and returns its status."""
    return 503 if event % 50 == 49 and attempt == 1 else 200


@app.job
def publish(tenant: str, events: int) -> None:
    deliver.enqueue_many((tenant, event) for event in range(events))


@app.job(limit=endpoints, retries=5, retry_on=ConnectionError)
def deliver(tenant: str, event: int) -> None:
    status = post(tenant, event, jobpool.current_job().attempt)
    if status == 429:
        raise jobpool.Snooze(30, hold_limit=True)  # this tenant's other events wait too
    if status != 200:
        raise ConnectionError(f"{tenant} answered {status}")
    print(f"delivered event {event} to {tenant}")


@app.job
def import_rows(tenant: str, rows: int) -> None:
    with app.batch() as batch:
        chunks = ((tenant, start, min(start + CHUNK, rows)) for start in range(0, rows, CHUNK))
        load.options(batch=batch).enqueue_many(chunks)
        mail.options(after=batch.ended).enqueue(tenant, batch.id)


@app.job(limit=database, retries=3)
def load(tenant: str, start: int, stop: int) -> None:
    time.sleep(0.2)
    print(f"loaded rows {start} to {stop} of {tenant}")


@app.job
def mail(tenant: str, batch_id: str) -> None:
    status = app.batch(batch_id).status()
    print(f"mail to {tenant}: {status.succeeded} of {status.total} chunks were imported")
