"""The app of both pools."""

import os
from pathlib import Path

import jobpool
from chaos import internals, recorder
from chaos.journal import firing_number
from chaos.kinds import all_kinds

app = jobpool.App()
site = Path(os.environ["TEST_SITE"])
kinds = all_kinds(app)

if os.environ.get("CHAOS_WITHOUT_RECOVERY"):
    internals.disable_recovery()


@app.after_fork
def start_recording(worker):
    if worker.pid == os.getpid():  # a job's own process inherits its worker's recorder
        recorder.start(site.parent / "journal", site.name, worker)


@app.around_job
def record(job):
    """Records native jobs from a hook, which sees why an async job was cancelled."""
    number = job.args[0] if job.args else firing_number(internals.enqueued_at())
    return recorder.recording(number, attempt=job.attempt, cursor=job.cursor or 0)
