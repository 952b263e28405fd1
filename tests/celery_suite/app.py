"""The app of Celery's integration tests, as the pool loads it."""

import logging.handlers
import pickle
from pathlib import Path

from celery import signals
from celery.contrib.testing.app import TestApp

app = TestApp(config=pickle.loads(Path("conf.pickle").read_bytes()), enable_logging=True)
app.set_current()
app.set_default()
app.register_task(app.loader.import_task_module("t.integration.tasks").ClassBasedAutoRetryTask)


class Relay(logging.handlers.DatagramHandler):
    """Sends records to the tests' process with their templates, which the tests compare."""

    def makePickle(self, record):
        return pickle.dumps(vars(record) | {"exc_info": None})


@signals.worker_process_init.connect
def relay_logs(**_):
    logging.getLogger("celery").addHandler(Relay(str(Path("logs.sock").resolve()), None))
