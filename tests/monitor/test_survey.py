import threading
from types import SimpleNamespace

from jobpool.config import Config
from jobpool.monitor.stats import StatsCollector
from jobpool.pool.engine import Housekeeping, QueueStats, Stats
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.messages import ManagerState


class Gated(Housekeeping):
    def __init__(self, queue):
        self.queue, self.answering, self.calls = queue, threading.Event(), 0

    def figures(self, groups):
        self.calls += 1
        self.answering.wait(60)
        return Stats([QueueStats(self.queue, 1)])


def test_a_silent_store_hides_no_other_and_is_asked_only_once(monkeypatch):
    monkeypatch.setattr("jobpool.monitor.stats.PERIOD", 0)
    posted = []
    generation = SimpleNamespace(to_manager=SimpleNamespace(post=posted.append))
    context = Context(generation, ManagerState(Config(), {}, {}, True, False, 0))
    context.housekeeping_by_engine = {"silent": Gated("a"), "well": Gated("b")}
    context.housekeeping_by_engine["well"].answering.set()
    surveys = StatsCollector()
    for _ in range(3):
        surveys.surveying_the_queues(context)
    context.housekeeping_by_engine["silent"].answering.set()

    assert [queue["name"] for queue in posted[-1].figures["queues"]] == ["b"]
    assert list(posted[-1].figures["errors"]) == ["silent"]
    assert context.housekeeping_by_engine["silent"].calls == 1
