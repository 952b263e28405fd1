"""The native queue, fitted to the pool's protocol."""

from jobpool.engines.native.fetcher import Fetcher
from jobpool.engines.native.heartbeat import NativeHousekeeping
from jobpool.engines.native.loop import Loop
from jobpool.engines.native.trouble import as_store_trouble
from jobpool.pool.engine import Engine, Housekeeping
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.worker.worker import Worker
from jobpool.queue.app import App


class NativeEngine(Engine):
    def __init__(self, app: App) -> None:
        self.app = app
        self.client = app.client()

    def work(self, worker: Worker) -> None:
        fetcher = Fetcher(worker, self.client)
        worker.reach(as_store_trouble(fetcher.register))
        worker.ready()
        Loop(worker, self.app, fetcher).run()

    def housekeeping(self, context: Context) -> Housekeeping:
        return NativeHousekeeping(self.app, context)
