"""RQ, fitted to the pool's protocol."""

from jobpool.config import Config, GroupSettings, QueueList
from jobpool.config.errors import located
from jobpool.engines.rq.feed import Feed
from jobpool.engines.rq.hooks import harness
from jobpool.engines.rq.recipe import DjangoRecipe, Recipe
from jobpool.engines.rq.station import Station
from jobpool.engines.rq.steward import RqSteward
from jobpool.pool.engine import Engine, Steward
from jobpool.pool.housekeeper.desk import Desk
from jobpool.pool.worker.worker import Worker


class RqEngine(Engine):
    def __init__(self, name: str, config: Config, pool_redis: str | None) -> None:
        self.name, self._pool_redis = name, pool_redis
        # Now, so that workers share what this imports, and a mistake stops the start.
        groups = [g for g in {**config.counts, **config.groups} if config.group(g).engine == name]
        for group in groups:
            with located(f"group {group}"):
                self.recipe(config.group(group)).names(QueueList.parse(group))
        if not groups:  # a config loader or a reload will bring them
            self.recipe(config.defaults)

    def recipe(self, settings: GroupSettings) -> Recipe:
        return (DjangoRecipe if self.name == "django-rq" else Recipe)(settings, self._pool_redis)

    def work(self, worker: Worker) -> None:
        recipe = self.recipe(worker.settings)
        recipe.configure_logging()
        station = worker.reach(lambda: Station(recipe, worker.queue_list))
        feed = Feed(worker, station)
        harness(feed).work(**recipe.logging_options)
        if feed.error:
            raise feed.error  # RQ logs what breaks its loop, and then returns as if all were well

    def steward(self, desk: Desk) -> Steward:
        return RqSteward(self.name, self.recipe, desk)
