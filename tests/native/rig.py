"""Looking into Redis, and doing to a pool what a power cut would."""

import contextlib
import json
import signal

import psutil

from support import alive, until


def job(name, *args, **more):
    return json.dumps({"class": f"jobs.{name}", "args": args, **more})


def push_all(site, payloads, queue="default"):
    """In one command, so that no worker sees a part of them."""
    site.redis.sadd("resque:queues", queue)
    site.redis.rpush(f"resque:queue:{queue}", *payloads)


def held(site):
    """The jobs that Redis has in some worker's name."""
    keys = site.redis.keys("resque:jobpool:held:*")
    return [entry.split(b"\0", 2)[2] for key in keys for entry in site.redis.hvals(key)]


def worker_ids(site):
    return {name.decode() for name in site.redis.smembers("resque:workers")}


def stat(site, name):
    return int(site.redis.get(f"resque:stat:{name}") or 0)


def calls(site, command):
    return site.redis.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def refusals(site, code):
    return site.redis.info("errorstats").get(f"errorstat_{code}", {}).get("count", 0)


def await_failures(site, count=1):
    until(lambda: site.redis.llen("resque:failed") >= count)
    return site.failures()


def await_calm(site):
    """Until no job waits in a queue or is held. In one look, for jobs move between the two."""
    places = (b"resque:queue:", b"resque:jobpool:held:")
    until(lambda: not any(key.startswith(places) for key in site.redis.keys("*")))


def await_heartbeats(site, count=1):
    """Until any pool has told Redis so many more times that it is alive."""
    seen = {site.redis.hget("resque:jobpool:steady", "last")}
    until(lambda: seen.add(site.redis.hget("resque:jobpool:steady", "last")) or len(seen) > count)


def await_watcher(site):
    """Until an idle worker is blocked on a queue. The housekeeper blocks on a key of its own."""
    until(lambda: site.redis.info("clients")["blocked_clients"] >= 2)


def kill_host(site):
    """All are stopped before any is killed, so that none can tidy up after another."""
    processes = site.processes()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    until(lambda: not any(alive(process.pid) for process in processes))
