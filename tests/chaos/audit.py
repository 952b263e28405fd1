"""The pass conditions, as pure functions of the evidence."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from chaos.faults import Fault
from chaos.journal import Run, Sign
from chaos.plan import COUNTS, SHUTDOWN_TIMEOUT, Kind

LASTING_KEYS = {"queues", "failed", "stat:processed", "stat:failed", "jobpool:taken"}
LEAST_BATCHED = 0.25


@dataclass
class Evidence:
    jobs: int
    runs: list[Run]  # in order of starting
    faults: list[Fault] = field(default_factory=list)
    failures: list[dict] = field(default_factory=list)  # the failed list
    keys: list[str] = field(default_factory=list)  # in Redis, after the pools have stopped
    processes: list[str] = field(default_factory=list)  # likewise
    surprises: list[str] = field(default_factory=list)


class Audit:
    def __init__(self, evidence):
        self.evidence = evidence
        self._last_run = {run.worker: run for run in evidence.runs}
        self._runs_of = defaultdict(list)
        for run in evidence.runs:
            self._runs_of[run.number].append(run)
        self.repeats = [
            (run, self._cause(run, again))
            for runs in self._runs_of.values()
            for run, again in pairwise(runs)
        ]

    def problems(self):
        """What is wrong, under the name of each condition that does not hold."""
        found = {
            "lost": self._lost(),
            "repeated without cause": [str(run) for run, fault in self.repeats if not fault],
            "over its count": [
                f"{group} of {pool} ran {peak} jobs at once"
                for (pool, group), peak in self.peaks().items()
                if peak > COUNTS[group]
            ],
            "left behind": sorted({*self.evidence.keys} - LASTING_KEYS) + self.evidence.processes,
            "unexpected": self.evidence.surprises,
        }
        if self.batched() < LEAST_BATCHED * self.evidence.jobs:
            found["too little batching"] = [f"{self.batched()} runs were claimed with others"]
        return {condition: cases for condition, cases in found.items() if cases}

    def peaks(self):
        """The most jobs that each group was seen to run at once."""
        changes = []
        for run in self.evidence.runs:
            changes += (run.started, 1, run.worker[:2]), (run.last_seen, -1, run.worker[:2])
        running, peaks = Counter(), Counter()
        for _, change, group in sorted(changes):
            running[group] += change
            peaks[group] = max(peaks[group], running[group])
        return peaks

    def batched(self):
        sizes = Counter((run.worker, run.claim) for run in self.evidence.runs)
        return sum(size for size in sizes.values() if size > 1)

    def _lost(self):
        """A job may lie in the failed list only because a fault killed its last worker too."""
        kills = [f for f in self.evidence.faults if f.kind in (Kind.KILL_WORKER, Kind.LOSE_HOST)]
        killed = {pid for fault in kills for pid in fault.pids}
        killed |= {run.worker.pid for run in self.evidence.runs if run.pid in killed}
        safe = {run.number for run in self.evidence.runs if run.sign is Sign.FINISHED}
        safe |= {
            record["payload"]["args"][0]
            for record in self.evidence.failures
            if record["exception"] == "WorkerDied" and int(record["worker"].split(":")[1]) in killed
        }
        return [f"job {number}" for number in range(self.evidence.jobs) if number not in safe]

    def _cause(self, run, again):
        """The fault that justifies running a job `again` after this `run`."""
        if again.started < run.last_seen:
            return None  # it was taken from a process that still worked on it
        earlier = (f for f in self.evidence.faults if run.worker.born < f.at < again.started)
        return next((f for f in earlier if f.pool == run.worker.pool and self._hit(run, f)), None)

    def _hit(self, run, fault):
        last, concerned = self._last_run[run.worker], run.worker.pid in fault.pids
        match fault.kind:
            case Kind.KILL_WORKER:  # costs the one job that the process was in, never its batch
                return run is last if concerned else run.pid in fault.pids
            case Kind.TERM:
                overdue = run.last_seen >= fault.at + SHUTDOWN_TIMEOUT
                return concerned and overdue and run.sign is Sign.INTERRUPTED
            case Kind.LOSE_HOST:  # nobody knows any more how far each worker's last batch had come
                return run.claim == last.claim
        return False
