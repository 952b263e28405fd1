"""The app of both pools."""

import os
import time
from pathlib import Path

import jobpool
from chaos.journal import Run, Sign, Worker, pack
from jobpool.engines.native.ledger import NEXT_TICKET, Ledger
from jobpool.pool.worker.runs import Shutdown
from jobpool.queue import scripts

SIGN_EVERY = 0.02

app = jobpool.App()
site = Path(os.environ["TEST_SITE"])
journal = os.open(site.parent / "journal", os.O_WRONLY | os.O_APPEND)
me = ledger = None

if os.environ.get("CHAOS_WITHOUT_RECOVERY"):
    scripts.SETTLE = scripts.script()  # the housekeepers' script now does nothing


@app.after_fork
def introduce(worker):
    global me, ledger
    me, ledger = Worker(site.name, worker.group, worker.pid, worker.row.born), Ledger(worker.row)


@app.job(name="numbered")
def numbered(number, seconds):
    began = time.monotonic()
    run = Run(number, me, os.getpid(), ledger.words[NEXT_TICKET], began, began, Sign.ALIVE)
    try:
        write(run, Sign.ALIVE)
        while (left := began + seconds - time.monotonic()) > 0:
            time.sleep(min(left, SIGN_EVERY))
            write(run, Sign.ALIVE)
        write(run, Sign.FINISHED)
    except Shutdown:
        write(run, Sign.INTERRUPTED)
        raise


def write(run, sign):
    run.sign, run.last_seen = sign, time.monotonic()
    os.write(journal, pack(run))
