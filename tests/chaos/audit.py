"""The pass conditions for all jobs, as pure functions of the evidence. Kinds add their own."""

import heapq
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from chaos.engines import HORSE_DIED, WORKER_DIED, Failure
from chaos.faults import Fault
from chaos.journal import Run, Sign
from chaos.kinds.base import JobKind
from chaos.plan import GROUPS, SHUTDOWN_TIMEOUT, FaultKind

LEAST_BATCHED = 0.25
RETRY = "a retry"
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
        self.killed_for_good = set(self._killed_for_good())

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

    def _fault_behind(self, run, again):
        """Returns the fault that justifies running a job `again` after this `run`, if any."""
        if again.started < run.last_seen:
            return None  # it was taken from a process that still worked on it
        faults = self.evidence.faults
        faults = [f for f in faults if run.worker.born < f.until and f.at < again.started]
        own = [fault for fault in faults if fault.pool == run.worker.pool]
        hit = next((fault for fault in own if self._hit(run, fault)), None)
        return hit or self._outage_behind(run, faults, any(f.kind in STOPS for f in own))

    def _cause(self, run, again):
        """Returns RETRY, the kind of fault, or None."""
        if again.attempt == run.attempt:
            fault = self._fault_behind(run, again)
            return fault and fault.kind
        allowed = again.attempt == run.attempt + 1 <= self.evidence.jobs[run.number].retries + 1
        return RETRY if allowed and run.failed and run.last_seen <= again.started else None

    def _hit(self, run, fault):
        match fault.kind:
            case FaultKind.KILL_WORKER if run.worker.pid in fault.pids:
                return self._was_in_hand(run)
            case FaultKind.KILL_WORKER:  # of a job's own process
                return run.pid in fault.pids
            case FaultKind.TERM:
                overdue = run.last_seen >= fault.at + SHUTDOWN_TIMEOUT
                return overdue and run.sign is Sign.INTERRUPTED
            case FaultKind.LOSE_HOST:  # nobody knows any more how far the last batch had come
                return self._may_be_unreported(run)
        return False

    def _outage_behind(self, run, faults, told_to_stop):
        """Returns the outage that kept a run's outcome from Redis, where the docs allow that."""
        if run.sign in (Sign.ALIVE, Sign.INTERRUPTED):
            return None
        if self.evidence.jobs[run.number].engine.repeats_on_lost_connection:
            reported_by = min((later.started for later in self._later(run)), default=math.inf)
        elif told_to_stop and self._has_outcome_to_store(run) and self._may_be_unreported(run):
            reported_by = math.inf
        else:
            return None
        outages = (fault for fault in faults if fault.kind in OUTAGES)
        return next((f for f in outages if run.last_seen < f.until and f.at < reported_by), None)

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
        return run.failed or self.evidence.jobs[run.number].has_result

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
        killed = {pid for fault in kills for pid in fault.pids}
        with_job_killed = {run.worker.pid for run in self.evidence.runs if run.pid in killed}
        # A work horse that is killed before its job begins leaves no record, and fails that job.
        recorded = {run.pid for run in self.evidence.runs}
        unrecorded = sum(f.of_job_process and f.pids[0] not in recorded for f in kills)
        for number, exception, worker_pid in self.evidence.failures:
            last = self._last_run.get(number)
            if exception == WORKER_DIED:
                worker_pid = worker_pid or (last and last.worker.pid)
                if worker_pid in killed or worker_pid in with_job_killed:
                    yield number
            elif exception == HORSE_DIED:
                if last and last.pid in killed:
                    yield number
                elif unrecorded:
                    unrecorded -= 1
                    yield number

    def _is_due(self, failure):
        if failure.exception in (WORKER_DIED, HORSE_DIED):
            return failure.number in self.killed_for_good
        kind = self.evidence.jobs.get(failure.number)
        return kind and failure.exception == kind.due_failure(failure.number)

    def _wrong_failures(self):
        failures = self.evidence.failures
        times = Counter(failure.number for failure in failures)
        return [str(f) for f in failures if not self._is_due(f) or times[f.number] > 1]

    def _lost(self):
        ended = {run.number for run in self.evidence.runs if run.sign is Sign.FINISHED}
        ended |= {failure.number for failure in self.evidence.failures if self._is_due(failure)}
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
