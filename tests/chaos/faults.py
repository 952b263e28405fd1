"""Each function causes one fault and describes it, or returns None if it has no victim yet."""

import contextlib
import math
import shutil
import signal
import time
from dataclasses import dataclass, field

import psutil

from chaos import internals
from chaos.plan import FaultKind
from support import alive, until
from support.site import title

WORKER, HOUSEKEEPER = "jobpool[", "jobpool-housekeeper["
PAST_SOCKET_TIMEOUT = 6


@dataclass
class Fault:
    kind: FaultKind
    at: float = field(default_factory=time.monotonic)  # just before it struck
    pool: str = ""
    pids: tuple[int, ...] = ()  # the processes that it killed
    until: float = math.inf  # when it was seen to be over
    parent: int | None = None  # the worker, if it killed a job's own process
    refusal: str = ""  # of a swap

    def end(self):
        self.until = time.monotonic()
        return self


def kill_worker(world, dice):
    return _kill_one(world, dice, FaultKind.KILL_WORKER, WORKER)


def kill_housekeeper(world, dice):
    return _kill_one(world, dice, FaultKind.KILL_HOUSEKEEPER, HOUSEKEEPER)


def kill_manager(host, dice):
    return host.end_manager(Fault(FaultKind.KILL_MANAGER, pool=host.name), signal.SIGKILL)


def term(host, dice):
    return host.end_manager(Fault(FaultKind.TERM, pool=host.name), signal.SIGTERM)


def hup(host, dice):
    fault = Fault(FaultKind.HUP, pool=host.name)
    host.signal(signal.SIGHUP)
    return fault.end()


def swap(host, dice):
    """Until it is over, faults spare this pool and Redis, so that it has to succeed."""
    return host.swap(Fault(FaultKind.SWAP, pool=host.name)) if host.site.server.is_up else None


def disturbed_swap(host, dice):
    return host.swap(Fault(FaultKind.DISTURBED_SWAP, pool=host.name))


def lose_host(world, dice):
    """Every process and the run directory, so that only the silence tells of it."""
    hosts = [host for host in world.hosts if (host.serving or host.swapping) and not host.spared]
    if not hosts:
        return None
    host = dice.choice(hosts)
    fault = Fault(FaultKind.LOSE_HOST, pool=host.name)
    fault.pids = host.kill_everything()
    shutil.rmtree(host.site.path / "run")
    return fault.end()


def drop(servers, dice):
    fault, share = Fault(FaultKind.DROP), dice.choice((0.2, 0.5, 1))
    kills = servers.client.pipeline(transaction=False)
    for client in servers.client.client_list():
        if "S" not in client["flags"] and dice.random() < share:  # S is the replica
            kills.client_kill_filter(_id=client["id"], skipme=True)
    return fault.end() if any(kills.execute()) else None


def restart_redis(servers, dice):
    fault = Fault(FaultKind.RESTART_REDIS)
    servers.master.stop()
    return servers.outage(fault, dice.uniform(0, 0.8), servers.start_master)


def stall_redis(servers, dice):
    return _stall(servers, Fault(FaultKind.STALL_REDIS), dice.uniform(0.05, 0.8))


def stall_redis_long(servers, dice):
    return _stall(servers, Fault(FaultKind.LONG_STALL), PAST_SOCKET_TIMEOUT)


def fill_redis(servers, dice):
    """Either far over its limit, or just at it, so that some writes pass and others do not."""
    fault, client = Fault(FaultKind.FILL_REDIS), servers.client
    client.config_set("maxmemory", dice.choice((1, client.info("memory")["used_memory"])))
    return servers.outage(fault, dice.uniform(0.05, 0.8), lambda: client.config_set("maxmemory", 0))


def failover(servers, dice):
    if not servers.replica_is_ready():
        return None
    fault = Fault(FaultKind.FAILOVER)
    servers.kill_master_once_replicated()
    return servers.outage(fault, 0, servers.promote_replica)


def _on_a_serving_host(strike):
    def on_world(world, dice):
        hosts = [host for host in world.hosts if host.serving]
        return strike(dice.choice(hosts), dice) if hosts else None

    return on_world


def _drop_and_reconnect(world, dice):
    """While Redis has a fork, a dropped connection looks sound, and an enqueue on it would fail."""
    fault = _on_a_sound_redis(drop)(world, dice)
    internals.disconnect(world.producer)
    world.servers.client.connection_pool.disconnect()
    return fault


def _on_a_sound_redis(strike):
    def on_world(world, dice):
        may_strike = world.servers.is_up and not any(host.spared for host in world.hosts)
        return strike(world.servers, dice) if may_strike else None

    return on_world


STRIKES = {
    FaultKind.KILL_WORKER: kill_worker,
    FaultKind.KILL_HOUSEKEEPER: kill_housekeeper,
    FaultKind.LOSE_HOST: lose_host,
    FaultKind.KILL_MANAGER: _on_a_serving_host(kill_manager),
    FaultKind.HUP: _on_a_serving_host(hup),
    FaultKind.TERM: _on_a_serving_host(term),
    FaultKind.SWAP: _on_a_serving_host(swap),
    FaultKind.DISTURBED_SWAP: _on_a_serving_host(disturbed_swap),
    FaultKind.DROP: _drop_and_reconnect,
    FaultKind.RESTART_REDIS: _on_a_sound_redis(restart_redis),
    FaultKind.STALL_REDIS: _on_a_sound_redis(stall_redis),
    FaultKind.LONG_STALL: _on_a_sound_redis(stall_redis_long),
    FaultKind.FILL_REDIS: _on_a_sound_redis(fill_redis),
    FaultKind.FAILOVER: _on_a_sound_redis(failover),
}


def _kill_one(world, dice, kind, start):
    if (host := dice.choice(world.hosts)).spared:
        return None
    titles = {process: title(process) for process in host.site.processes()}
    if not (found := [process for process in titles if titles[process].startswith(start)]):
        return None
    [victim] = dice.choices(found, [1 if "Waiting" in titles[p] else 4 for p in found])
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = victim.ppid() if victim.parent() in found else None
        fault = Fault(kind, pool=host.name, pids=(victim.pid,), parent=parent)
        victim.kill()
        until(lambda: not alive(victim.pid))  # or it might be counted twice
        return fault.end()
    return None


def _stall(servers, fault, seconds):
    process = servers.master.process
    process.send_signal(signal.SIGSTOP)
    return servers.outage(fault, seconds, lambda: process.send_signal(signal.SIGCONT))
