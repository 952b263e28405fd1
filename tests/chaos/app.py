"""The apps of both pools."""

import os
from pathlib import Path

from celery import signals

import jobpool
from chaos import internals, recorder
from chaos.journal import firing_number
from chaos.kinds import all_kinds
from chaos.kinds.celery import celery_app

app = jobpool.App()
site = Path(os.environ["TEST_SITE"])
celery = celery_app(os.environ["CHAOS_SENTINEL"], os.environ["CHAOS_RESULTS"])
kinds = all_kinds(app, celery, site.parent / "sent")

if os.environ.get("CHAOS_WITHOUT_RECOVERY"):
    internals.disable_recovery()


@signals.setup_logging.connect
def keep_the_pools_log(**_):
    """Or Celery would take over the root logger, and with it the other engines' lines."""


@app.after_fork
def start_recording(worker):
    if worker.pid == os.getpid():  # a job's own process inherits its worker's recorder
        recorder.start(site.parent / "journal", site.name, worker)


@app.around_job
def record(job):
    """Records native jobs from a hook, which sees why an async job was cancelled."""
    number = job.args[0] if job.args else firing_number(internals.enqueued_at())
    return recorder.recording(number, attempt=job.attempt, cursor=job.cursor or 0)
