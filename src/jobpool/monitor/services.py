"""The monitor's part inside a running pool."""

from dataclasses import asdict

from jobpool.pool.engine import Chore
from jobpool.pool.housekeeper.desk import Desk
from jobpool.pool.log import log
from jobpool.pool.manager.manager import Manager
from jobpool.pool.messages import Survey


def surveying_the_queues(desk: Desk) -> None:
    asked = desk.briefing.surveys_asked
    figures = {name: asdict(s.figures(desk.groups_of(name))) for name, s in desk.stewards.items()}
    desk.generation.to_manager.post(Survey(figures, {}, asked))
    desk.wait_for(lambda briefing: briefing.surveys_asked > asked, 1)


def inform(manager: Manager) -> None:
    log.info("%s: %s", manager.phase, manager.commands.summary())
    try:
        manager.generation.application.run_hooks("on_info", manager.commands.description())
    except Exception:
        log.exception("an on_info hook failed")


SERVICES: list[Chore] = [surveying_the_queues]
