"""The native queue, fitted to the pool's protocol."""

from jobpool.engines.native.feed import Feed
from jobpool.engines.native.loop import Loop
from jobpool.engines.native.steward import NativeSteward
from jobpool.engines.native.trouble import as_store_trouble
from jobpool.pool.engine import Engine, Steward
from jobpool.pool.housekeeper.desk import Desk
from jobpool.pool.worker.worker import Worker
from jobpool.queue.app import App


class NativeEngine(Engine):
    def __init__(self, app: App) -> None:
        self.app = app
        self.store = app.store()

    def work(self, worker: Worker) -> None:
        feed = Feed(worker, self.store)
        worker.reach(as_store_trouble(feed.register))
        worker.ready()
        Loop(worker, self.app, feed).run()

    def steward(self, desk: Desk) -> Steward:
        return NativeSteward(self.app, desk)
