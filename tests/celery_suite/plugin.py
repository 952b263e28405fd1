"""A pytest plugin that starts a pool where Celery's fixture would start its worker."""

import contextlib
import json
import logging
import os
import pickle
import socket
import subprocess
import sys
import threading
from pathlib import Path

from celery.contrib.testing import worker
from celery.contrib.testing.tasks import ping
from celery.utils.nodenames import anon_nodename

OUTPUT = Path(os.environ["SUITE_OUTPUT"])


@contextlib.contextmanager
def start_pool(app, **_):
    """With one worker, under the name and with the settings that Celery's would have."""
    worker.setup_app_for_worker(app, worker.WORKER_LOGLEVEL, None)
    settings = {"engine": "celery", "app": "celery_suite.app:app"}
    settings |= {"celery_hostname": anon_nodename(), "celery_log_level": "info"}
    (OUTPUT / "pool.yml").write_text(json.dumps({"celery": 1, "settings": settings}))
    (OUTPUT / "conf.pickle").write_bytes(pickle.dumps(app.conf.defaults[0]))
    threading.Thread(target=relay_logs, daemon=True).start()
    with (OUTPUT / "pool.log").open("w") as log:
        command = [sys.executable, "-m", "jobpool"]
        pool = subprocess.Popen(command, cwd=OUTPUT, stdout=log, stderr=log)
    try:
        assert ping.delay().get(timeout=60) == "pong"
        yield pool
    finally:
        pool.terminate()
        pool.wait()


def relay_logs():
    """Some tests read the worker's log records, which Celery's fixture too passes on."""
    (path := OUTPUT / "logs.sock").unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(path))
        while True:
            fields = pickle.loads(listener.recv(2**20))
            logging.getLogger().handle(logging.makeLogRecord(fields))


worker.start_worker = start_pool
