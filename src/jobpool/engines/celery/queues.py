"""The app's queues: which there are, and the bindings by which routed messages find them."""

import time
from collections.abc import Iterable, Mapping
from itertools import product

from celery import Celery
from celery.utils.functional import maybe_list
from redis import RedisError

from jobpool.config import ConfigError, QueueList, redact
from jobpool.engines.celery.broker import Broker
from jobpool.pool.engine import Context
from jobpool.queue.admin import Admin
from jobpool.store import StoreUnavailable

SCAN_TIME, LOOK_EVERY = 0.02, 1.0


class Queues:
    """Declares queues to kombu, and lists them for globs and for the commands."""

    def __init__(self, app: Celery, broker: Broker, admin: Admin) -> None:
        self._app, self._broker, self._admin = app, broker, admin
        fanned = [q for q in app.amqp.queues.values() if q.exchange and q.exchange.type == "fanout"]
        self._broadcasts = [queue.alias or queue.name for queue in fanned]
        self.of_app = _named_by(app) - {*self._broadcasts, *(queue.name for queue in fanned)}

    def refuse_broadcasts(self, served: Iterable[QueueList]) -> None:
        for queues, name in product(served, self._broadcasts):
            if queues.serves(name):
                raise ConfigError(
                    f"{name} is a broadcast queue, whose messages Redis does not keep, so engine "
                    f"celery cannot claim them; leave it to a `celery worker`, and after a glob "
                    f"write `!{name}`"
                )

    def declare(self, served: Iterable[QueueList]) -> None:
        names = {name for each in served for name in each.expand(self.of_app)}
        with self._app.connection_for_read() as connection:
            try:
                channel = connection.channel()
                for name in names:
                    self._app.amqp.queues[name](channel).declare()
            except (RedisError, *connection.connection_errors) as error:
                raise StoreUnavailable(redact(f"Celery's own connection: {error}")) from None
        self._admin.list_queues(self._broker.lists(names | self.of_app))

    def find(self, served: Iterable[QueueList], seconds: float) -> None:
        """Let globs match the queues that producers have made up."""
        if globs := [each for each in served if each.has_globs]:
            found = self._admin.scan_celery_queues(seconds)
            names = {name for name in found if any(each.serves(name) for each in globs)}
            self._admin.list_queues(self._broker.lists(names))

    def keep_up(self, context: Context) -> None:
        """A Redis that has lost its data has lost the bindings, and would drop routed messages."""
        time.sleep(LOOK_EVERY)
        client, served = self._admin.client, [*map(QueueList.parse, context.state.groups("celery"))]
        if client.call("SCARD", client.keys.queues) < len(self._broker.lists(self.of_app)):
            self.declare(served)
        self.find(served, SCAN_TIME)


def _named_by(app: Celery) -> set[str]:
    """The queues in its settings and tasks. A router function may choose others."""
    tables = [each for each in maybe_list(app.conf.task_routes) or () if isinstance(each, Mapping)]
    routes = [route for table in tables for route in table.values()]
    named = [route.get("queue") if isinstance(route, Mapping) else route for route in routes]
    named += [getattr(task, "queue", None) for task in app.tasks.values()]
    return {*app.amqp.queues, *(str(getattr(each, "name", each)) for each in named if each)}
