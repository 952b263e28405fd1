"""16 workers of the heavy app run 10 ms jobs through a deploy. The subject is its kind."""

import signal
import time
from collections.abc import Callable
from itertools import accumulate

from bench import ledger, load
from bench.contenders.jobpool import Jobpool
from bench.pool import Pool
from bench.processes import holds_within, total_pss, wait_until
from bench.suites import Stats

WORKERS = 16
JOB_SECONDS = 0.01


def half_load(kind: str) -> Stats:
    sent = _deploy(kind, 0.5)
    waits = load.waits(sent)
    return {
        ("Half load: wait, p50", "ms"): load.percentile(waits, 50),
        ("Half load: wait, p99", "ms"): load.percentile(waits, 99),
        ("Half load: longest pause", "ms"): load.longest_pause(sent),
    } | _counts("Half load", sent)


def overload(kind: str) -> Stats:
    """Only with a backlog would a pool that broke its ceiling have the jobs to show it."""
    return _counts("Overload", _deploy(kind, 1.1))


def memory(kind: str) -> Stats:
    """A trial of its own, as reading a process's PSS holds that process up."""
    samples: list[float] = []
    _deploy(kind, 0.5, lambda clients: samples.append(total_pss(without=clients)))
    return {
        ("Steady PSS", "MiB"): samples[0],
        ("Peak PSS", "MiB"): max(samples),
        ("Peak against steady", "x"): max(samples) / samples[0],
    }


def _deploy(
    kind: str, share: float, observe: Callable[[list[int]], None] | None = None
) -> load.Sent:
    """Deploy at a share of full load. Returns the jobs sent from then until just after its end.

    `observe` is called before the deploy and all through it, with the ids of client commands.
    """
    jobpool = Jobpool()
    observe = observe or (lambda clients: None)
    with Pool(jobpool, WORKERS, "heavy") as pool:
        pool.release()
        with load.stream(jobpool, share * WORKERS / JOB_SECONDS, "nap", JOB_SECONDS) as sent:
            time.sleep(0.5)
            observe([])
            first = ledger.issued()
            clients = []
            if kind == "HUP":
                pool.signal(signal.SIGHUP)
            elif kind == "hot-swap":
                pool.spawn(jobpool.command("--hot-swap"))
            else:
                clients.append(pool.spawn(jobpool.command("swap")))

            def is_over() -> bool:
                observe([client.pid for client in clients])
                return pool.is_replaced() and all(client.poll() == 0 for client in clients)

            wait_until("the deploy has succeeded", is_over, seconds=30)
            time.sleep(0.3)
        holds_within(10, lambda: ledger.all_done(range(first, ledger.issued())))
    # Jobs that began earlier are kept if they were still waiting or running.
    return {n: at for n, at in sent.items() if not 0 < ledger.ended[n] < sent[first]}


def _counts(prefix: str, numbers: load.Sent) -> Stats:
    runs = [(ledger.attempts[n], ledger.completions[n]) for n in numbers]
    finished = [n for n in numbers if ledger.completions[n]]
    steps = [(ledger.started[n], 1) for n in finished] + [(ledger.ended[n], -1) for n in finished]
    at_once = max(accumulate(step for _, step in sorted(steps)))
    return {
        (f"{prefix}: lost", "jobs"): sum(done == 0 for _, done in runs),
        (f"{prefix}: interrupted", "jobs"): sum(begun > done for begun, done in runs),
        (f"{prefix}: repeated", "jobs"): sum(begun > 1 for begun, _ in runs),
        (f"{prefix}: most at once, of {WORKERS}", "jobs"): at_once,
    }
