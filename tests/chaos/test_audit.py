"""Each pass condition can fail, and a fault excuses no more than it must."""

import pytest

from chaos.audit import Audit, Evidence
from chaos.faults import Fault
from chaos.journal import Run, Sign, Worker
from chaos.plan import Kind, plan

FIRST, SECOND = Worker("east", "solo", 11, born=0), Worker("west", "solo", 22, born=0)


def ran(number, worker, start, end, sign=Sign.FINISHED, claim=1):
    return Run(number, worker, worker.pid, claim, start, end, sign)


def problems(runs, **more):
    return set(Audit(Evidence(3, sorted(runs, key=lambda run: run.started), **more)).problems())


def story(last_sign=Sign.ALIVE):
    """The first worker runs job 0, then a batch of 1 and 2."""
    return [ran(0, FIRST, 1, 2, claim=0), ran(1, FIRST, 3, 4), ran(2, FIRST, 5, 7, last_sign)]


def test_a_job_that_never_finished_is_lost_unless_kills_sent_it_to_the_failed_list():
    kill = [Fault(Kind.KILL_WORKER, 7, "east", (11,))]
    record = {"payload": {"args": [2]}, "exception": "WorkerDied", "worker": "host:11:solo"}
    assert problems(story(Sign.FINISHED)) == set()
    assert problems(story(), faults=kill) == {"lost"}
    assert problems(story(), faults=kill, failures=[record]) == set()
    assert problems(story(), failures=[record]) == {"lost"}
    assert problems(story(), faults=kill, failures=[record | {"exception": "Other"}]) == {"lost"}


@pytest.mark.parametrize(
    ("fault", "sign", "excused"),
    [
        (Fault(Kind.KILL_WORKER, 7, "east", (11,)), Sign.FINISHED, {2}),
        (Fault(Kind.KILL_WORKER, 7, "east", (12,)), Sign.FINISHED, set()),
        (Fault(Kind.KILL_WORKER, 99, "east", (11,)), Sign.FINISHED, set()),
        (Fault(Kind.LOSE_HOST, 7, "east", (11,)), Sign.FINISHED, {1, 2}),
        (Fault(Kind.LOSE_HOST, 7, "west", (22,)), Sign.FINISHED, set()),
        (Fault(Kind.TERM, 6, "east", (11,)), Sign.INTERRUPTED, {2}),
        (Fault(Kind.TERM, 6.95, "east", (11,)), Sign.INTERRUPTED, set()),
        (Fault(Kind.TERM, 6, "east", (11,)), Sign.FINISHED, set()),
        (Fault(Kind.KILL_MANAGER, 7, "east", (11,)), Sign.FINISHED, set()),
        (Fault(Kind.HUP, 7, "east", (11,)), Sign.FINISHED, set()),
        (Fault(Kind.RESTART_REDIS, 7), Sign.FINISHED, set()),
    ],
)
def test_which_repeats_a_fault_excuses(fault, sign, excused):
    again = [ran(number, SECOND, 10 + 2 * number, 11 + 2 * number) for number in range(3)]
    audit = Audit(Evidence(3, story(sign) + again, [fault]))
    assert {run.number for run, cause in audit.repeats if cause} == excused
    assert len(audit.problems()["repeated without cause"]) == 3 - len(excused)


def test_nothing_excuses_a_second_run_beside_the_first():
    kill = [Fault(Kind.KILL_WORKER, 5.5, "east", (11,))]
    assert problems([*story(), ran(2, SECOND, 6, 8)], faults=kill) == {"repeated without cause"}


def test_a_group_over_its_count_is_seen():
    runs = [ran(0, FIRST._replace(pid=12), 3.5, 3.6), *story(Sign.FINISHED)[1:]]
    assert problems(runs) == {"over its count"}


@pytest.mark.parametrize("left", [{"keys": ["jobpool:held:x"]}, {"processes": ["process 11"]}])
def test_what_is_left_behind_is_seen(left):
    assert problems(story(Sign.FINISHED), **left) == {"left behind"}


def test_a_run_without_batches_does_not_count():
    runs = [ran(n, FIRST, 2 * n, 2 * n + 1, claim=n) for n in range(3)]
    assert problems(runs) == {"too little batching"}


def test_the_seed_decides_the_plan():
    first, same, other = ([step[:4] for step in plan(seed, 500, 20)] for seed in (1, 1, 2))
    assert first == same != other
    assert [job.number for jobs, *_ in first for job in jobs] == list(range(500))
