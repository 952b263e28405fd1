import threading
from types import SimpleNamespace

from jobpool.config import Config
from jobpool.monitor.survey import Surveys
from jobpool.pool.engine import Figures, QueueFigures, Steward
from jobpool.pool.housekeeper.desk import Desk
from jobpool.pool.messages import Briefing


class Gated(Steward):
    def __init__(self, queue):
        self.queue, self.answering, self.calls = queue, threading.Event(), 0

    def figures(self, groups):
        self.calls += 1
        self.answering.wait(60)
        return Figures([QueueFigures(self.queue, 1)])


def test_a_silent_store_hides_no_other_and_is_asked_only_once(monkeypatch):
    monkeypatch.setattr("jobpool.monitor.survey.PERIOD", 0)
    posted = []
    generation = SimpleNamespace(to_manager=SimpleNamespace(post=posted.append))
    desk = Desk(generation, Briefing(Config(), {}, {}, True, False, 0))
    desk.stewards = {"silent": Gated("a"), "well": Gated("b")}
    desk.stewards["well"].answering.set()
    surveys = Surveys()
    for _ in range(3):
        surveys.surveying_the_queues(desk)
    desk.stewards["silent"].answering.set()

    assert [queue["name"] for queue in posted[-1].figures["queues"]] == ["b"]
    assert list(posted[-1].figures["errors"]) == ["silent"]
    assert desk.stewards["silent"].calls == 1
