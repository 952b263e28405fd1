"""Each function causes one fault and describes it, or returns None if it has no victim yet."""

import contextlib
import shutil
import signal
import time
from typing import NamedTuple

import psutil

from chaos.plan import Kind
from support import alive, until
from support.site import title


class Fault(NamedTuple):
    kind: Kind
    at: float  # just before it struck
    pool: str = ""
    pids: tuple[int, ...] = ()  # the processes that it concerns


def kill_worker(world, dice):
    return _kill_one(world, dice, Kind.KILL_WORKER, "jobpool[")


def kill_housekeeper(world, dice):
    return _kill_one(world, dice, Kind.KILL_HOUSEKEEPER, "jobpool-housekeeper[")


def kill_manager(world, dice):
    return _signal_manager(world, dice, Kind.KILL_MANAGER, signal.SIGKILL, -signal.SIGKILL)


def hup(world, dice):
    return _signal_manager(world, dice, Kind.HUP, signal.SIGHUP, None)


def term(world, dice):
    return _signal_manager(world, dice, Kind.TERM, signal.SIGTERM, 0)


def lose_host(world, dice):
    """Every process and the run directory, so that only the silence tells of it."""
    if not (host := _serving_host(world, dice)):
        return None
    fault = _on_all_of(host, Kind.LOSE_HOST)
    host.due_status = -signal.SIGKILL
    host.site.close()
    shutil.rmtree(host.site.path / "run")
    return fault


def drop(world, dice):
    if not world.redis_is_up:
        return None
    fault, share = Fault(Kind.DROP, time.monotonic()), dice.choice((0.2, 0.5, 1))
    kills = world.redis.pipeline(transaction=False)
    for client in world.redis.client_list():
        if dice.random() < share:
            kills.client_kill_filter(_id=client["id"], skipme=True)
    return fault if any(kills.execute()) else None


def restart_redis(world, dice):
    if not world.redis_is_up:
        return None
    fault = Fault(Kind.RESTART_REDIS, time.monotonic())
    world.server.stop()
    world.redis_back_at = time.monotonic() + dice.uniform(0, 0.8)  # other faults go on meanwhile
    return fault


STRIKES = {
    Kind.KILL_WORKER: kill_worker,
    Kind.KILL_HOUSEKEEPER: kill_housekeeper,
    Kind.KILL_MANAGER: kill_manager,
    Kind.LOSE_HOST: lose_host,
    Kind.HUP: hup,
    Kind.TERM: term,
    Kind.DROP: drop,
    Kind.RESTART_REDIS: restart_redis,
}


def _kill_one(world, dice, kind, start):
    host = dice.choice(world.hosts)
    if not (found := host.titled(start)):
        return None
    weights = [4 if "Waiting" not in title(process) else 1 for process in found]
    [victim] = dice.choices(found, weights)
    fault = Fault(kind, time.monotonic(), host.name, (victim.pid,))
    with contextlib.suppress(psutil.NoSuchProcess):
        victim.kill()
        until(lambda: not alive(victim.pid))  # or it might be counted twice
        return fault
    return None


def _signal_manager(world, dice, kind, number, due_status):
    if not (host := _serving_host(world, dice)):
        return None
    fault = _on_all_of(host, kind)
    host.due_status = due_status
    host.manager.signal(number)
    return fault


def _serving_host(world, dice):
    hosts = [host for host in world.hosts if host.serving]
    return dice.choice(hosts) if hosts else None


def _on_all_of(host, kind):
    pids = tuple(process.pid for process in host.site.processes())
    return Fault(kind, time.monotonic(), host.name, pids)
