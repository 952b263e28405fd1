"""The pools' layout, and all that the seed decides: the jobs, and the faults' order and spacing."""

import random
from enum import StrEnum
from typing import NamedTuple

POOLS = ("east", "west")
SHUTDOWN_TIMEOUT, RECOVER_AFTER = 0.2, 5


class Group(NamedTuple):
    count: int
    settings: dict

    @property
    def concurrency(self):
        return self.settings.get("concurrency", 1)


GROUPS = {
    "cron,high,low": Group(3, {}),
    "solo": Group(1, {"max_jobs": 500}),
    "forked": Group(1, {"fork_per_job": True}),
    "async": Group(1, {"concurrency": 8}),
    "rq_forked": Group(1, {"engine": "rq"}),
    "rq_simple": Group(1, {"engine": "rq", "fork_per_job": False}),
    "celery": Group(1, {"engine": "celery"}),
}


class FaultKind(StrEnum):
    KILL_WORKER = "KILL of a worker"
    KILL_HOUSEKEEPER = "KILL of a housekeeper"
    KILL_MANAGER = "KILL of a manager"
    LOSE_HOST = "loss of a host"
    HUP = "HUP"
    TERM = "TERM"
    SWAP = "swap"
    DISTURBED_SWAP = "swap amid faults"
    DROP = "dropped connections"
    RESTART_REDIS = "restart of Redis"
    STALL_REDIS = "short stall of Redis"
    LONG_STALL = "long stall of Redis"
    FILL_REDIS = "full Redis"
    FAILOVER = "failover"


# In a thousand faults.
SHARES = {
    FaultKind.KILL_WORKER: 500,
    FaultKind.DROP: 190,
    FaultKind.KILL_HOUSEKEEPER: 90,
    FaultKind.HUP: 60,
    FaultKind.KILL_MANAGER: 25,
    FaultKind.TERM: 25,
    FaultKind.RESTART_REDIS: 25,
    FaultKind.FILL_REDIS: 25,
    FaultKind.STALL_REDIS: 20,
    FaultKind.SWAP: 10,
    FaultKind.DISTURBED_SWAP: 10,
    FaultKind.LOSE_HOST: 12,
    FaultKind.FAILOVER: 6,
    FaultKind.LONG_STALL: 2,
}
LENGTHS = {(0, 0): 965, (0.002, 0.03): 27, (0.05, 0.3): 6, (0.5, 1.5): 2}  # seconds: in a thousand
LEAST_OF_A_KIND = 4


class Job(NamedTuple):
    number: int
    kind: str
    queue: str
    seconds: float


class Step(NamedTuple):
    """Enqueue `jobs`, wait `lead`, strike, and wait `rest`."""

    jobs: list[Job]
    lead: float
    kind: FaultKind
    rest: float
    dice: random.Random  # picks the victim among those that there are by then


def plan(seed, jobs, faults, kinds):
    """Yields the steps. Even a short plan has every kind of fault, and of job in each queue."""
    dice = random.Random(seed)
    order = _mix(dice, SHARES, faults, least=1)
    shares = {(kind, queue): share for kind in kinds for queue, share in kind.shares.items()}
    drawn = _mix(dice, shares, jobs, least=LEAST_OF_A_KIND)

    def job(number):
        kind, queue = drawn[number]
        [bounds] = dice.choices(list(kind.lengths), list(kind.lengths.values()))
        return Job(number, kind.name, queue, round(dice.uniform(*bounds), 3))

    for index, fault in enumerate(order):
        numbers = range(jobs * index // len(order), jobs * (index + 1) // len(order))
        yield Step(
            [job(number) for number in numbers],
            dice.expovariate(1 / 0.005),  # short, so that the fault falls among the batches
            fault,
            dice.expovariate(1 / 0.1),
            random.Random(dice.random()),
        )


def _mix(dice, shares, size, least):
    """Draws by the shares, with at least `least` of each."""
    mix = list(shares) * least
    mix += dice.choices(list(shares), list(shares.values()), k=max(0, size - len(mix)))
    dice.shuffle(mix)
    return mix
