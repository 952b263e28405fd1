"""Each pass condition can fail, and a fault excuses no more than it must."""

from dataclasses import replace

import pytest

import jobpool
from chaos.audit import RETRY, Audit, Evidence
from chaos.engines import HORSE_DIED, WORKER_DIED, WORKER_LOST, Failure
from chaos.faults import Fault
from chaos.host import surprises_in
from chaos.journal import Run, Sign, Worker, firing_number
from chaos.kinds import Async, Cron, Plain, Result, Retried, RqPlain, Timeout, Unique, all_kinds
from chaos.kinds.batches import Batched, Enqueued
from chaos.kinds.celery import CeleryChord, CeleryLate, CeleryPlain, CeleryRetried
from chaos.kinds.exports import Export
from chaos.kinds.limited import PERIOD, OneAtATime, Rated
from chaos.kinds.results import FAILED, MISSING, value_of
from chaos.plan import FaultKind, plan

FIRST, SECOND = Worker("east", "solo", 11, born=0), Worker("west", "solo", 22, born=0)
ASYNC = FIRST._replace(group="async")
NOWHERE = "unix:///nonexistent"  # registering a job connects to nothing


def ran(number, worker, start, end, sign=Sign.FINISHED, claim=1, attempt=1):
    return Run(number, worker, worker.pid, claim, start, end, sign, attempt)


def fault(kind, at, pool="", *pids, **more):
    return Fault(kind, at, pool, pids, **{"until": at + 0.1} | more)


def kill(at, pid=11, **more):
    return fault(FaultKind.KILL_WORKER, at, "east", pid, **more)


def audit(runs, kind=Plain, *, numbers=None, collected=(), **more):
    """The audit of jobs of one kind: by default those that ran."""
    kind = kind(jobpool.App(NOWHERE))
    vars(kind).update(collected)
    jobs = dict.fromkeys([run.number for run in runs] if numbers is None else numbers, kind)
    return Audit(Evidence([kind], jobs, sorted(runs, key=lambda run: run.started), **more))


def problems(*arguments, **more):
    return set(audit(*arguments, **more).problems()) - {"too little batching"}


def story(last_sign=Sign.ALIVE):
    """The first worker runs job 0, then a batch of 1 and 2."""
    return [ran(0, FIRST, 1, 2, claim=0), ran(1, FIRST, 3, 4), ran(2, FIRST, 5, 7, last_sign)]


def excused(runs, kind, faults):
    """Returns the jobs that the faults would allow to run once more."""
    again = [ran(run.number, SECOND, 20 + 2 * run.number, 21 + 2 * run.number) for run in runs]
    done = audit(runs + again, kind, faults=faults)
    allowed = {run.number for run, cause in done.repeats if cause}
    assert len(done.problems().get("repeated without cause", ())) == len(runs) - len(allowed)
    return allowed


def test_a_job_that_never_finished_is_lost_unless_kills_sent_it_to_the_failed_list():
    died, other = Failure(2, WORKER_DIED, 11), Failure(2, "Other", 11)
    assert problems(story(Sign.FINISHED)) == set()
    assert problems(story(Sign.FINISHED), numbers=range(4)) == {"lost"}
    assert problems(story(), faults=[kill(7)]) == {"lost"}
    assert problems(story(), faults=[kill(7)], failures=[died]) == set()
    assert problems(story(), failures=[died]) == {"lost", "failed without cause"}
    assert problems(story(), faults=[kill(7)], failures=[other]) == {"lost", "failed without cause"}


def test_closing_jobs_follow_all_members_and_each_is_counted_once():
    def of_batch(runs, counts=(3, 3, 0), **more):
        batch = {"batches": {"b": Enqueued(3, 4, [0, 1, 2])}, "counts": {"b": counts}}
        return problems(runs, Batched, numbers=range(5), collected=batch, **more)

    ended, succeeded, done = ran(3, SECOND, 8, 9), ran(4, SECOND, 10, 11), story(Sign.FINISHED)
    assert of_batch([*done, ended, succeeded]) == set()
    assert of_batch([*done, ended]) == {"lost"}
    assert of_batch([*done, ran(3, SECOND, 6, 9), succeeded]) == {"closing job too early"}
    assert of_batch([*done, ended, succeeded], (3, 4, 0)) == {"batch miscounted"}
    killed = {"counts": (3, 2, 1), "faults": [kill(7)], "failures": [Failure(2, WORKER_DIED, 11)]}
    assert of_batch([*story(), ended], **killed) == set()
    assert of_batch([*story(), ended, succeeded], **killed) == {"closing job too early"}


def test_an_export_repeats_a_step_only_if_that_was_cut_short():
    def resumed(sign, cursor, cause):
        first = replace(ran(0, FIRST, 1, 2, sign), step=5)
        return problems([first, replace(ran(0, SECOND, 3, 4), cursor=cursor)], Export, faults=cause)

    killed, swapped = [kill(2)], [fault(FaultKind.SWAP, 1.5, "east")]
    assert [cursor for cursor in range(9) if not resumed(Sign.ALIVE, cursor, killed)] == [4, 5]
    assert [cursor for cursor in range(9) if not resumed(Sign.AT_CHECKPOINT, cursor, swapped)] == [
        5
    ]
    assert not resumed(Sign.AT_CHECKPOINT, 5, [fault(FaultKind.LOSE_HOST, 1.95, "east", 11)])
    for other in (kill(2), fault(FaultKind.HUP, 2.5, "east"), fault(FaultKind.HUP, 1.5, "west")):
        assert resumed(Sign.AT_CHECKPOINT, 5, [other]) == {"repeated without cause"}


def test_a_much_later_kill_of_the_same_process_id_excuses_no_failure():
    died = [Failure(2, WORKER_DIED, 11)]
    assert "lost" in problems(story(), faults=[kill(500)], failures=died)


def test_a_job_fails_once_and_a_success_is_no_failure():
    twice = [Failure(2, WORKER_DIED, 11)] * 2
    assert problems(story(), faults=[kill(7)], failures=twice) == {"failed without cause"}
    failed = [Failure(2, "ConnectionError")]
    assert problems(story(Sign.FINISHED), failures=failed) == {"failed without cause"}


def test_each_killed_work_horse_fails_one_job():
    runs = [replace(ran(0, FIRST, 1, 2, Sign.ALIVE), pid=12)]
    kills = [kill(2, 12, parent=11), kill(3, 13, parent=11)]
    failures = [Failure(number, HORSE_DIED) for number in range(3)]
    done = audit(runs, RqPlain, numbers=range(3), faults=kills, failures=failures)
    assert done.problems()["lost"] == ["job 2, RqPlain"]


def test_a_job_that_was_refused_must_not_run():
    assert problems(story(Sign.FINISHED), numbers=[0, 1]) == {"ran though refused"}


@pytest.mark.parametrize(
    ("struck", "sign", "allowed"),
    [
        (kill(7), Sign.FINISHED, {2}),
        (kill(7, pid=12), Sign.FINISHED, set()),
        (kill(99), Sign.FINISHED, set()),
        (fault(FaultKind.LOSE_HOST, 7, "east", 11), Sign.FINISHED, {1, 2}),
        (fault(FaultKind.LOSE_HOST, 7, "west", 22), Sign.FINISHED, set()),
        (fault(FaultKind.TERM, 6, "east"), Sign.INTERRUPTED, {2}),
        (fault(FaultKind.TERM, -1, "east"), Sign.INTERRUPTED, set()),
        (fault(FaultKind.TERM, 6.95, "east"), Sign.INTERRUPTED, set()),
        (fault(FaultKind.TERM, 6, "east"), Sign.FINISHED, set()),
        (fault(FaultKind.KILL_MANAGER, 7, "east"), Sign.FINISHED, set()),
        (fault(FaultKind.HUP, 7, "east"), Sign.FINISHED, set()),
        (fault(FaultKind.SWAP, 6, "east"), Sign.INTERRUPTED, set()),
        (fault(FaultKind.RESTART_REDIS, 7), Sign.FINISHED, set()),
        (fault(FaultKind.LONG_STALL, 7), Sign.FINISHED, set()),
        (fault(FaultKind.FILL_REDIS, 7), Sign.FINISHED, set()),
        (fault(FaultKind.FAILOVER, 7), Sign.FINISHED, set()),
    ],
)
def test_which_repeats_a_fault_excuses(struck, sign, allowed):
    assert excused(story(sign), Plain, [struck]) == allowed


def test_a_kill_excuses_the_async_jobs_that_were_running_and_the_last_to_end():
    runs = [ran(0, ASYNC, 1, 7, Sign.ALIVE, claim=0), ran(1, ASYNC, 2, 3, claim=1)]
    runs += [ran(number, ASYNC, number + 2, number + 2.5, claim=number) for number in (2, 3)]
    assert excused(runs, Async, [kill(7)]) == {0, 3}
    assert excused(runs, Async, [fault(FaultKind.LOSE_HOST, 7, "east")]) == {0, 2, 3}


@pytest.mark.parametrize("kind", [Result, RqPlain])
def test_an_outcome_may_be_given_up_only_by_a_worker_that_stops_during_an_outage(kind):
    runs = [ran(0, FIRST, 1, 2, claim=0), ran(1, FIRST, 3, 4)]
    stop, outage = fault(FaultKind.TERM, 4, "east"), fault(FaultKind.FAILOVER, 1.5, until=6)
    assert excused(runs, kind, [outage, stop]) == {1}
    assert excused(runs, kind, [outage]) == excused(runs, kind, [stop]) == set()
    assert excused(runs, Plain, [outage, stop]) == set()


def test_nothing_excuses_a_second_run_beside_the_first():
    runs = [*story(), ran(2, SECOND, 6, 8)]
    assert problems(runs, faults=[kill(5.5)]) == {"repeated without cause"}


def attempts(number, *made):
    """A job's runs, from pairs of attempt and sign."""
    return [
        ran(number, FIRST, 2 * index, 2 * index + 1, sign, claim=index, attempt=attempt)
        for index, (attempt, sign) in enumerate(made)
    ]


def test_a_retry_follows_a_failed_attempt_and_is_counted():
    raised, finished = Sign.RAISED, Sign.FINISHED
    proper = audit(attempts(1, (1, raised), (2, finished)), Retried)
    assert [cause for _, cause in proper.repeats] == [RETRY]
    for wrong in (
        attempts(1, (1, finished), (2, finished)),
        attempts(1, (1, raised), (1, raised), (2, finished)),
    ):
        assert problems(wrong, Retried) == {"repeated without cause"}
    charged_for_a_kill = attempts(1, (1, Sign.ALIVE), (2, finished))
    assert problems(charged_for_a_kill, Retried, faults=[kill(1)]) == {"repeated without cause"}


@pytest.mark.parametrize(
    ("count", "found"),
    [(2, {"wrong attempts"}), (3, set()), (4, {"wrong attempts", "repeated without cause"})],
)
def test_a_job_that_always_raises_gets_just_its_retries(count, found):
    runs = attempts(3, *((attempt + 1, Sign.RAISED) for attempt in range(count)))
    assert problems(runs, Retried, failures=[Failure(3, "PlannedError")]) == found


def test_a_job_past_its_timeout_must_be_ended_and_recorded():
    runs = attempts(0, (1, Sign.TIMED_OUT), (2, Sign.TIMED_OUT))
    assert problems(runs, Timeout, failures=[Failure(0, "JobTimeout")]) == set()
    assert problems(runs, Timeout) == {"lost"}
    runs = attempts(0, (1, Sign.ALIVE), (2, Sign.TIMED_OUT))
    assert problems(runs, Timeout, failures=[Failure(0, "JobTimeout")]) == {
        "repeated without cause"
    }
    assert problems(attempts(0, (1, Sign.FINISHED)), Timeout) == {"not timed out"}


def test_a_unique_id_is_held_from_a_jobs_first_run_to_its_last():
    assert problems([ran(0, FIRST, 1, 3), ran(1, SECOND, 2, 4)], Unique) == set()
    assert problems([ran(0, FIRST, 1, 3), ran(8, SECOND, 3, 4)], Unique) == set()
    assert problems([ran(0, FIRST, 1, 3), ran(8, SECOND, 2, 4)], Unique) == {"id shared"}
    between = [ran(0, FIRST, 1, 2, Sign.ALIVE), ran(8, SECOND, 3, 4), ran(0, SECOND, 5, 6)]
    assert problems(between, Unique, faults=[kill(2)]) == {"id shared"}


@pytest.mark.parametrize(("other", "found"), [(2, {"limit of one overlapped"}), (1, set())])
def test_jobs_of_one_key_must_not_overlap(other, found):
    assert problems([ran(0, FIRST, 1, 3), ran(other, SECOND, 2, 4)], OneAtATime) == found


@pytest.mark.parametrize(
    ("claims", "found"),
    [
        ([0, 1, PERIOD + 1], set()),
        ([0, 1, PERIOD], {"over its rate"}),
        ([], {"claim not on record"}),
    ],
)
def test_claims_must_keep_to_their_rate(claims, found):
    assert problems([ran(0, FIRST, 1, 2)], Rated, collected={"claims": {0: claims}}) == found


def test_an_id_must_be_free_at_the_end():
    assert problems([], Unique, collected={"held": {"unique:0"}}) == {"id still held"}
    assert problems([], Cron, collected={"stuck": True}) == {"id still held"}


@pytest.mark.parametrize("result", [value_of(2), MISSING, FAILED])
def test_a_result_must_be_there_and_be_its_jobs(result):
    runs = [ran(1, FIRST, 1, 2)]
    assert problems(runs, Result, collected={"results": {1: value_of(1)}}) == set()
    assert problems(runs, Result, collected={"results": {1: result}}) == {"wrong result"}


def ticks(*starts):
    return [ran(firing_number(int(at * 1e6)), FIRST, at, at + 0.02) for at in starts]


def test_a_tick_fires_once():
    assert problems(ticks(1.01, 2.01, 5.9, 6.01), Cron) == set()
    assert problems(ticks(1.01, 2.01, 5.1, 6.01, 6.5, 9.01), Cron) == {"tick fired twice"}
    [first] = ticks(2.01)
    repeated = [first, ran(first.number, SECOND, 2.5, 2.6)]
    assert problems(repeated, Cron) == {"repeated without cause"}
    assert problems(repeated, Cron, faults=[kill(2.02)]) == set()


def test_cron_goes_on():
    faults = [fault(FaultKind.DROP, 1), fault(FaultKind.DROP, 90)]
    assert problems(ticks(2, 50, 100), Cron, faults=faults) == set()
    assert problems(ticks(2, 50), Cron, faults=faults) == {"cron stopped"}
    assert problems(ticks(2, 100), Cron, faults=faults) == {"cron stopped"}
    assert problems([], Cron, faults=faults) == {"cron stopped"}


def test_a_group_over_its_count_is_seen():
    runs = [ran(0, FIRST._replace(pid=12), 3.5, 3.6), *story(Sign.FINISHED)[1:]]
    assert problems(runs) == {"over its count"}


def test_an_async_group_is_held_to_its_workers_and_its_concurrency():
    runs = [ran(number, ASYNC, 1, 2) for number in range(9)]
    assert problems(runs[:8], Async) == set()
    assert problems(runs, Async) == {"over its count"}
    assert problems([runs[0], ran(1, ASYNC._replace(pid=12), 1, 2)], Async) == {"over its count"}


def test_only_a_fault_during_a_swap_excuses_its_refusal():
    swap = fault(FaultKind.SWAP, 1, "east", until=3, refusal="no")
    assert problems([], faults=[swap, kill(2)]) == set()
    assert problems([], faults=[swap, fault(FaultKind.FAILOVER, 0, until=2)]) == set()
    assert problems([], faults=[swap, kill(4)]) == {"swap failed"}


@pytest.mark.parametrize("left", [{"keys": ["jobpool:held:x"]}, {"processes": ["process 11"]}])
def test_what_is_left_behind_is_seen(left):
    assert problems(story(Sign.FINISHED), **left) == {"left behind"}


@pytest.mark.parametrize(
    ("file", "error", "found"),
    [
        ("jobs.py", "chaos.kinds.retries.PlannedError", set()),
        ("site-packages/rq/job.py", "redis.exceptions.ConnectionError: refused", set()),
        ("site-packages/rq/job.py", "KeyError: 1", {"unexpected"}),
        ("jobpool/loop.py", "redis.exceptions.ConnectionError: refused", {"unexpected"}),
    ],
)
def test_a_traceback_in_the_log_is_unexpected_unless_planned(file, error, found):
    log = rf'error: Traceback (most recent call last):\n  File "{file}", line 1\n{error}'
    assert problems([], surprises=list(surprises_in(log))) == found


def test_an_id_that_had_to_be_searched_for_is_unexpected():
    log = "warning: freed 1 unique id(s) whose jobs no longer exist"
    assert problems([], surprises=list(surprises_in(log))) == {"unexpected"}


def test_a_run_without_batches_does_not_count():
    runs = [ran(n, FIRST, 2 * n, 2 * n + 1, claim=n) for n in range(3)]
    assert set(audit(runs).problems()) == {"too little batching"}
    assert audit(story(Sign.FINISHED)).problems() == {}


def test_the_seed_decides_the_plan():
    kinds = all_kinds(jobpool.App(NOWHERE))
    first, same, other = ([step[:4] for step in plan(seed, 500, 20, kinds)] for seed in (1, 1, 2))
    assert first == same != other
    assert [job.number for jobs, *_ in first for job in jobs] == list(range(500))


IN_CELERY = FIRST._replace(group="celery")


def test_a_task_without_acks_late_may_lose_its_worker_but_never_runs_twice():
    cut_short, lost = [ran(0, IN_CELERY, 1, 2, Sign.ALIVE)], [Failure(0, WORKER_LOST)]
    assert problems(cut_short, CeleryPlain, faults=[kill(2)], failures=lost) == set()
    assert problems(cut_short, CeleryPlain, faults=[kill(2)]) == {"lost"}
    unjust = {"lost", "failed without cause"}
    assert problems(cut_short, CeleryPlain, faults=[kill(2, pid=99)], failures=lost) == unjust
    assert problems(cut_short, CeleryLate, faults=[kill(2)], failures=lost) == unjust
    assert excused(cut_short, CeleryPlain, [kill(2)]) == set()
    assert excused(cut_short, CeleryLate, [kill(2)]) == {0}


def test_a_kill_may_cost_one_task_that_had_not_yet_written_its_sign():
    def lose(count):
        lost = [Failure(number, WORKER_LOST) for number in range(count)]
        return problems([], CeleryPlain, numbers=range(count), faults=[kill(2)], failures=lost)

    assert lose(1) == set()
    assert lose(2) == {"lost", "failed without cause"}


def test_a_chords_body_follows_its_header_or_fails_with_it():
    def chord(runs, *states, **more):
        collected = {"headers": {0: [1]}, "states": dict(enumerate(states))}
        return problems(runs, CeleryChord, numbers=range(2), collected=collected, **more)

    member, body = ran(1, IN_CELERY, 1, 2), ran(0, IN_CELERY, 3, 4)
    assert chord([member, body], "SUCCESS", "SUCCESS") == set()
    assert chord([member, body], "PENDING", "SUCCESS") == {"wrong result"}
    assert chord([member], "PENDING", "SUCCESS") == {"lost"}
    assert chord([member], "PENDING", "SUCCESS", faults=[kill(2)]) == set()
    full = [fault(FaultKind.FILL_REDIS, 2)]
    assert chord([member], "FAILURE", "SUCCESS", faults=full) == set()
    assert chord([member], "PENDING", "SUCCESS", faults=full) == {"lost"}
    late = ran(1, IN_CELERY, 5, 6)
    assert chord([late, body], "SUCCESS", "SUCCESS") == {"chord's body too early"}

    cut_short = [ran(1, IN_CELERY._replace(pid=n), n, n + 0.5, Sign.ALIVE) for n in (1, 2, 3)]
    more = {"faults": [kill(n + 0.5, n) for n in (1, 2, 3)], "failures": [Failure(1, WORKER_LOST)]}
    assert chord(cut_short, "FAILURE", "FAILURE", **more) == set()
    assert chord(cut_short, "PENDING", "FAILURE", **more) == {"wrong result"}


def test_only_an_outage_may_keep_celery_from_sending_a_retry():
    def reject(outage_at):
        more = {"faults": [fault(FaultKind.FILL_REDIS, outage_at)]}
        runs = [ran(1, IN_CELERY, 1, 2, Sign.RAISED)]
        return problems(runs, CeleryRetried, failures=[Failure(1, "Reject")], **more)

    assert reject(2) == set()
    assert reject(1) == reject(60) == {"lost", "failed without cause", "wrong attempts"}
