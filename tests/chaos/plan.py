"""All that the seed decides: the jobs, and the order and spacing of the faults."""

import random
from enum import StrEnum
from typing import NamedTuple

POOLS = ("east", "west")
COUNTS = {"high,low": 3, "solo": 1, "forked": 1}
SHUTDOWN_TIMEOUT, RECOVER_AFTER = 0.2, 5


class Kind(StrEnum):
    KILL_WORKER = "KILL of a worker"
    KILL_HOUSEKEEPER = "KILL of a housekeeper"
    KILL_MANAGER = "KILL of a manager"
    LOSE_HOST = "loss of a host"
    HUP = "HUP"
    TERM = "TERM"
    DROP = "dropped connections"
    RESTART_REDIS = "restart of Redis"


# In a hundred faults.
SHARES = {
    Kind.KILL_WORKER: 45,
    Kind.DROP: 22,
    Kind.HUP: 10,
    Kind.KILL_HOUSEKEEPER: 9,
    Kind.KILL_MANAGER: 4,
    Kind.TERM: 4,
    Kind.RESTART_REDIS: 4,
    Kind.LOSE_HOST: 2,
}
QUEUES = {"high": 45, "low": 45, "solo": 9, "forked": 1}
LENGTHS = {(0, 0): 965, (0.002, 0.03): 27, (0.05, 0.3): 6, (0.5, 1.5): 2}  # seconds: in a thousand


class Job(NamedTuple):
    number: int
    queue: str
    seconds: float


class Step(NamedTuple):
    """Enqueue `jobs`, wait `lead`, strike, and wait `rest`."""

    jobs: list[Job]
    lead: float
    kind: Kind
    rest: float
    dice: random.Random  # picks the victim among those that there are by then


def plan(seed, jobs, faults):
    dice = random.Random(seed)
    others = dice.choices(list(SHARES), list(SHARES.values()), k=max(0, faults - len(Kind)))
    kinds = [*Kind, *others]
    dice.shuffle(kinds)
    numbered = [
        Job(number, _draw(dice, QUEUES), round(dice.uniform(*_draw(dice, LENGTHS)), 3))
        for number in range(jobs)
    ]
    return [
        Step(
            numbered[jobs * index // len(kinds) : jobs * (index + 1) // len(kinds)],
            dice.expovariate(1 / 0.005),  # short, so that the fault falls among the batches
            kind,
            dice.expovariate(1 / 0.1),
            random.Random(dice.random()),
        )
        for index, kind in enumerate(kinds)
    ]


def _draw(dice, weights):
    return dice.choices(list(weights), list(weights.values()))[0]
