"""The pass conditions for all jobs, as pure functions of the evidence. Kinds add their own."""

import heapq
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter

from chaos.engines import CELERY, HORSE_DIED, WORKER_DIED, WORKER_LOST, Failure
from chaos.faults import Fault
from chaos.journal import Run, Sign
from chaos.kinds.base import JobKind
from chaos.plan import GROUPS, SHUTDOWN_TIMEOUT, FaultKind

LEAST_BATCHED = 0.25
PID_REUSE = 90  # seconds
RELOAD_LAG = 10  # a HUP waits for a start or reload under way, whose workers it then replaces
LONGEST_SENDING = 10
RETRY, REJECT = "a retry", "Reject"
KILLS = {FaultKind.KILL_WORKER, FaultKind.LOSE_HOST}
STOPS = {
    FaultKind.TERM,
    FaultKind.HUP,
    FaultKind.SWAP,
    FaultKind.DISTURBED_SWAP,
    FaultKind.KILL_MANAGER,
}
OUTAGES = {  # in which requests fail; a short stall only delays them
    FaultKind.DROP,
    FaultKind.RESTART_REDIS,
    FaultKind.LONG_STALL,
    FaultKind.FILL_REDIS,
    FaultKind.FAILOVER,
}


@dataclass
class Evidence:
    kinds: list[JobKind]
    jobs: dict[int, JobKind]  # those that were accepted, by number
    runs: list[Run]  # in order of starting
    faults: list[Fault] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)  # that should have gone with the pools
    processes: list[str] = field(default_factory=list)  # likewise
    surprises: list[str] = field(default_factory=list)


class Audit:
    def __init__(self, evidence):
        self.evidence = evidence
        self._runs_by, self._last_run, pairs = defaultdict(list), {}, []
        for run in evidence.runs:
            self._runs_by[run.worker].append(run)
            if run.number in evidence.jobs:
                if earlier := self._last_run.get(run.number):
                    pairs.append((earlier, run))
                self._last_run[run.number] = run
        self.repeats = [(run, self._cause(run, again)) for run, again in pairs]
        self.unable_to_retry = set(self._unable_to_retry())
        self.killed_for_good = {*self._killed_for_good(), *self._lost_their_workers()}

    def problems(self):
        """Returns what is wrong, under the name of each condition that does not hold."""
        evidence, found, runs_of = self.evidence, defaultdict(list), defaultdict(list)
        for run in evidence.runs:
            runs_of[evidence.jobs.get(run.number)].append(run)
        general = {
            "lost": self._lost(),
            "ran though refused": [str(run) for run in runs_of[None]],
            "failed without cause": self._wrong_failures(),
            "repeated without cause": [str(run) for run, cause in self.repeats if not cause],
            "over its count": self._over_count(),
            "swap failed": self._failed_swaps(),
            "left behind": evidence.keys + evidence.processes,
            "unexpected": evidence.surprises,
        }
        if (batched := self.batched()) < LEAST_BATCHED * len(evidence.jobs):
            general["too little batching"] = [f"{batched} runs were claimed with others"]
        for part in general, *(kind.problems(runs_of[kind], self) for kind in evidence.kinds):
            for condition, cases in part.items():
                found[condition] += cases
        return {condition: cases for condition, cases in found.items() if cases}

    def peaks(self):
        """Returns the most workers, and the most jobs, that each group had busy at once."""
        running, peaks = defaultdict(list), {}
        for run in self.evidence.runs:
            now = running[group := run.worker[:2]]
            while now and now[0][0] <= run.started:
                heapq.heappop(now)
            heapq.heappush(now, (run.last_seen, run.worker))
            workers, jobs = peaks.get(group, (0, 0))
            peaks[group] = max(workers, len({worker for _, worker in now})), max(jobs, len(now))
        return peaks

    def batched(self):
        claims = (groupby(runs, attrgetter("claim")) for runs in self._runs_by.values())
        sizes = (len(list(batch)) for batches in claims for _, batch in batches)
        return sum(size for size in sizes if size > 1)

    def struck_after_their_end(self):
        """Returns Celery's tasks whose worker a fault may have ended just as they had finished."""
        runs = (run for run in self._celery_runs() if run.sign is Sign.FINISHED)
        return {run.number for run in runs if self._was_struck(run)}

    def ended_in_an_outage(self, run):
        """Whether Redis was failing as its task sent the next message, which kombu may give up."""
        later = self._later(run)
        end = min(later[0].started if later else math.inf, run.last_seen + LONGEST_SENDING)
        outages = (fault for fault in self.evidence.faults if fault.kind in OUTAGES)
        return any(fault.at < end and run.last_seen < fault.until for fault in outages)

    def _unable_to_retry(self):
        """Yields the tasks that Celery has rejected because it could not send their retry."""
        rejected = {(f.number, f.attempt) for f in self.evidence.failures if f.exception == REJECT}
        for run in self._celery_runs():
            if (
                (run.number, run.attempt) in rejected
                and run.failed
                and self.ended_in_an_outage(run)
            ):
                yield run.number

    def _was_struck(self, run):
        return self._may_be_unreported(run) and self._fault_behind(
            run, replace(run, started=math.inf)
        )

    def _celery_runs(self):
        jobs = self.evidence.jobs
        return [
            r for r in self.evidence.runs if r.number in jobs and jobs[r.number].engine is CELERY
        ]

    def _fault_behind(self, run, again):
        """Returns the fault that justifies running a job `again` after this `run`, if any."""
        if again.started < run.last_seen:
            return None  # it was taken from a process that still worked on it
        faults = self.evidence.faults
        if run.sign is Sign.AT_CHECKPOINT:
            return next((f for f in reversed(faults) if _dismissed(run, f)), None)
        faults = [f for f in faults if run.worker.born < f.until and f.at < again.started]
        own = [fault for fault in faults if fault.pool == run.worker.pool]
        if hit := next((fault for fault in own if self._hit(run, fault)), None):
            return hit
        return self._outage_behind(run, faults) if any(f.kind in STOPS for f in own) else None

    def _cause(self, run, again):
        """Returns RETRY, the kind of fault, or None."""
        kind = self.evidence.jobs[run.number]
        is_next = again.attempt == run.attempt + 1 <= kind.retries + 1
        if is_next and run.failed:
            return RETRY if run.last_seen <= again.started else None
        if kind.at_most_once:
            return None
        if again.attempt == run.attempt or (is_next and kind.may_fail_unseen):
            fault = self._fault_behind(run, again)
            return fault and fault.kind
        return None

    def _hit(self, run, fault):
        match fault.kind:
            case FaultKind.KILL_WORKER if run.worker.pid in fault.pids:
                return self._was_in_hand(run)
            case FaultKind.KILL_WORKER:  # of a job's own process
                return run.pid in fault.pids and _soon_after(run, fault)
            case FaultKind.TERM if self.evidence.jobs[run.number].engine is CELERY:
                return run.last_seen >= fault.at and not self._later(run)  # or in Celery's own code
            case FaultKind.TERM:
                overdue = run.last_seen >= fault.at + SHUTDOWN_TIMEOUT
                return overdue and run.sign is Sign.INTERRUPTED
            case FaultKind.LOSE_HOST:  # nobody knows any more how far the last batch had come
                return self._may_be_unreported(run)
        return False

    def _outage_behind(self, run, faults):
        """Returns the outage in which a worker that had to stop gave up on the run's outcome."""
        ended = run.sign not in (Sign.ALIVE, Sign.INTERRUPTED)
        if not (ended and self._has_outcome_to_store(run) and self._may_be_unreported(run)):
            return None
        return next((f for f in faults if f.kind in OUTAGES and run.last_seen < f.until), None)

    def _was_in_hand(self, run):
        """Whether its worker can have died before noting the run's end. Never a whole batch."""
        if run.sign is Sign.ALIVE or not self._overlaps(run):
            return not self._later(run)
        if self._has_outcome_to_store(run):
            return self._may_be_unreported(run)
        ended = (other for other in self._runs_by[run.worker] if other.sign is not Sign.ALIVE)
        return run is max(ended, key=attrgetter("last_seen"))

    def _may_be_unreported(self, run):
        """A claim reports all that has ended, but one may be under way as an async job ends."""
        claims = {later.claim for later in self._later(run)} - {run.claim}
        return len(claims) <= self._overlaps(run)

    def _has_outcome_to_store(self, run):
        kind = self.evidence.jobs[run.number]
        return run.failed or kind.has_result or kind.engine.stores_every_outcome

    def _overlaps(self, run):
        return GROUPS[run.worker.group].concurrency > 1

    def _later(self, run):
        """Returns what its worker started after it had ended."""
        if run.sign is Sign.ALIVE and self._overlaps(run):
            return []  # it never ended
        runs = self._runs_by[run.worker]
        return runs[bisect_right(runs, run.last_seen, key=attrgetter("started")) :]

    def _killed_for_good(self):
        """Yields the jobs that failed because a fault killed their last process."""
        kills = [fault for fault in self.evidence.faults if fault.kind in KILLS]
        unrecorded = self._kills_before_a_job_began(kills)
        for number, exception, worker_pid, _ in self.evidence.failures:
            if exception not in (WORKER_DIED, HORSE_DIED):
                continue
            last = self._last_run.get(number)
            since = [kill for kill in kills if not last or _soon_after(last, kill)]
            if exception == WORKER_DIED:
                worker_pid = worker_pid or (last and last.worker.pid)
                if worker_pid and any(worker_pid in (*kill.pids, kill.parent) for kill in since):
                    yield number
            elif last and any(last.pid in kill.pids for kill in since):
                yield number
            elif unrecorded:
                unrecorded -= 1
                yield number

    def _lost_their_workers(self):
        """Yields Celery's tasks that failed because a fault struck their worker.

        Each such fault may cost one task that was in hand, but had not yet written its first sign.
        """
        runs = defaultdict(list)
        for run in self._celery_runs():
            runs[run.number, run.attempt].append(run)
        others = {
            w.pid for w in self._runs_by if GROUPS[w.group].settings.get("engine") != "celery"
        }
        unrecorded = sum(
            not others.intersection(fault.pids) and not fault.parent
            if fault.kind is FaultKind.KILL_WORKER
            else fault.kind in (FaultKind.LOSE_HOST, FaultKind.TERM)
            for fault in self.evidence.faults
        )
        for number, exception, _, attempt in self.evidence.failures:
            if exception != WORKER_LOST or number not in self.evidence.jobs:
                continue
            own = runs[number, attempt]
            if own and self._was_struck(own[-1]):
                if self.evidence.jobs[number].at_most_once or len(own) > 1:
                    yield number
            elif not own and unrecorded and self.evidence.jobs[number].at_most_once:
                unrecorded -= 1
                yield number

    def _kills_before_a_job_began(self, kills):
        """Counts the killed job processes that left no record. In RQ each fails its job."""
        forked = defaultdict(list)
        for run in self.evidence.runs:
            if run.pid != run.worker.pid:
                forked[run.pid].append(run)
        kills = [kill for kill in kills if kill.parent]
        return sum(not any(_soon_after(run, k) for run in forked[k.pids[0]]) for k in kills)

    def _is_due(self, failure):
        if failure.exception in (WORKER_DIED, HORSE_DIED, WORKER_LOST):
            return failure.number in self.killed_for_good
        if failure.exception == REJECT:
            return failure.number in self.unable_to_retry
        kind = self.evidence.jobs.get(failure.number)
        return kind and failure.exception == kind.due_failure(failure.number)

    def _wrong_failures(self):
        failures = self.evidence.failures
        times = Counter((failure.number, failure.attempt) for failure in failures)
        return [str(f) for f in failures if not self._is_due(f) or times[f.number, f.attempt] > 1]

    def _lost(self):
        ended = {run.number for run in self.evidence.runs if run.sign is Sign.FINISHED}
        ended |= {failure.number for failure in self.evidence.failures if self._is_due(failure)}
        ended = ended.union(*(kind.never_due(self) for kind in self.evidence.kinds))
        jobs = self.evidence.jobs.items()
        return [f"job {n}, {kind.name}" for n, kind in jobs if n not in ended]

    def _over_count(self):
        return [
            f"{name} of {pool} ran {jobs} jobs at once, in {workers} workers"
            for (pool, name), (workers, jobs) in self.peaks().items()
            if workers > GROUPS[name].count or jobs > GROUPS[name].count * GROUPS[name].concurrency
        ]

    def _failed_swaps(self):
        """A swap may be refused only for a kill in its pool, or an outage, while it lasted."""

        def disturbs(fault, swap):
            kills = fault.kind in (*KILLS, FaultKind.KILL_HOUSEKEEPER) and fault.pool == swap.pool
            meanwhile = fault.at < swap.until and swap.at < fault.until
            return meanwhile and (kills or fault.kind in OUTAGES)

        faults = self.evidence.faults
        refused = (swap for swap in faults if swap.refusal)
        return [str(swap) for swap in refused if not any(disturbs(f, swap) for f in faults)]


def _dismissed(run, fault):
    """Whether the fault can have had the run's worker leave by the run's end."""
    if fault.pool != run.worker.pool or run.last_seen < fault.at:
        return False
    if fault.kind is FaultKind.LOSE_HOST:  # its manager may have been killed a moment before it
        return run.worker.pid in fault.pids and _soon_after(run, fault)
    lag = RELOAD_LAG if fault.kind is FaultKind.HUP else 0
    return fault.kind in STOPS and run.worker.born < fault.until + lag


def _soon_after(run, fault):
    """Whether a process id means the same in both. A long run uses each id several times."""
    return run.started < fault.until and fault.at < run.last_seen + PID_REUSE
