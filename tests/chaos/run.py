"""One run from start to end."""

import signal
import time

from chaos import journal
from chaos.audit import Evidence
from chaos.faults import STRIKES
from chaos.plan import plan
from chaos.world import World
from support.site import title

LONGEST_BACKLOG = 3000  # the faults wait for the pools, so that they fall all through the work


def run(path, *, seed, jobs, faults, recovery=True, patience=45, progress=lambda struck: None):
    """`patience` is how long the pools may get nowhere before the run goes on to its audit."""
    world, struck, surprises = World(path, recovery=recovery), [], []

    def wait(what, condition, *, tending=True):
        size, since = -1, 0
        while not (value := condition()):
            if size != (size := world.journal.stat().st_size):
                since = time.monotonic()
            if time.monotonic() > since + patience:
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
        wait("the start", world.is_at_rest)
        for step in plan(seed, jobs, faults):
            if not surprises:
                take(step)
                progress(len(struck))
        wait("the pools to come to rest", world.is_at_rest)
        for host in world.hosts:
            host.manager.signal(signal.SIGQUIT)
        wait("the pools to stop", lambda: not world.processes(), tending=False)
        return _gather(world, jobs, struck, surprises)
    finally:
        world.close()
        (path / "faults").write_text("".join(f"{fault}\n" for fault in struck))


def _gather(world, jobs, struck, surprises):
    for host in world.hosts:
        surprises += host.surprises
        surprises += [line for line in host.site.log().splitlines() if "Traceback" in line]
    return Evidence(
        jobs,
        journal.read(world.journal),
        struck,
        failures=world.hosts[0].site.failures(),
        keys=[key.decode().removeprefix("resque:") for key in world.redis.scan_iter()],
        processes=[f"process {process.pid}, {title(process)}" for process in world.processes()],
        surprises=surprises,
    )
