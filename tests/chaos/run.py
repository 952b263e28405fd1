"""One run from start to end."""

import signal
import time

from chaos import journal
from chaos.audit import Evidence
from chaos.faults import STRIKES
from chaos.kinds import Cron
from chaos.plan import plan
from chaos.world import World
from support.site import title

LONGEST_BACKLOG = 3000  # the faults wait for the pools, so that they fall all through the work


def run(path, *, seed, jobs, faults, recovery=True, timeout=90, progress=lambda struck: None):
    """`timeout` is the longest wait for anything, after which the run goes on to its audit."""
    world, struck, surprises = World(path, recovery=recovery), [], []

    def wait(what, condition, *, tending=True):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            if time.monotonic() > deadline:
                surprises.append(f"gave up waiting for {what}")
                break
            time.sleep(0.02)
            if tending:
                world.tend()
        return value

    def take(step):
        wait("the backlog to shrink", lambda: world.backlog() < LONGEST_BACKLOG)
        world.enqueue(step.jobs)
        time.sleep(step.lead)
        if fault := wait(f"a chance for {step.kind}", lambda: STRIKES[step.kind](world, step.dice)):
            struck.append(fault)
        time.sleep(step.rest)
        world.tend()

    try:
        world.servers.start()
        wait("the start", world.is_whole)
        for step in plan(seed, jobs, faults, world.kinds.values()):
            if surprises:
                break
            take(step)
            progress(len(struck))
        wait("the pools to come to rest", world.is_at_rest)
        for host in world.hosts:
            host.signal(signal.SIGQUIT)
        wait("the pools to stop", lambda: not world.processes(), tending=False)
        return _gather(world, struck, surprises)
    finally:
        world.close()
        (path / "faults").write_text("".join(f"{fault}\n" for fault in struck))


def _gather(world, struck, surprises):
    failures, keys = world.collect()
    runs = journal.read(world.journal)
    fired = [each.number for each in (*runs, *failures) if each.number < 0]
    return Evidence(
        list(world.kinds.values()),
        world.accepted | dict.fromkeys(fired, world.kinds[Cron.__name__]),
        runs,
        struck,
        failures,
        keys,
        processes=[f"process {process.pid}, {title(process)}" for process in world.processes()],
        surprises=surprises + [line for host in world.hosts for line in host.surprises()],
    )
