"""The check that a Redis server has what a pool needs, whichever engine connects to it."""

from jobpool.config import redact
from jobpool.queue.connection import Command, Connection, is_lasting
from jobpool.queue.errors import RedisUnusable

OLDEST_REDIS = (6, 2)


def check_server(connection: Connection) -> list[str]:
    """Raise RedisUnusable for a server that cannot keep the promises; return any warnings.

    It writes nothing, never blocks, and names no key outside the connection's prefix.
    """
    info = _info(connection)
    version = info.get("redis_version")
    where = redact(f"Redis at {connection.address}")
    if version and tuple(map(int, version.split(".")[:2])) < OLDEST_REDIS:
        raise RedisUnusable(f"{where} is version {version}; jobpool needs 6.2 or later")
    if info.get("cluster_enabled") == "1":
        raise RedisUnusable(f"{where} is in cluster mode; use a single server or Sentinel")
    if "sentinel_masters" in info:
        raise RedisUnusable(f"{where} is a Sentinel; write redis+sentinel://host:port/service")
    for command in _probes(connection.keys.nothing):
        connection.send(command)
        reply = connection.read(refusable=True)
        if isinstance(reply, Exception) and is_lasting(reply):
            raise RedisUnusable(f"{where} refuses {command[0]!s}, which jobpool needs: {reply}")
    policy = info.get("maxmemory_policy", "noeviction")
    if policy.startswith("allkeys"):
        return [f"{where} may evict jobs (maxmemory-policy {policy}); set it to noeviction"]
    return []


def fullness(connection: Connection) -> str | None:
    """A clause that says so, if the server is at its memory limit.

    It is tried with a write that changes nothing, since an ACL may withhold INFO.
    """
    connection.send(("SET", connection.keys.nothing, "", "XX"))
    if "maxmemory" not in str(connection.read(refusable=True)):
        return None
    info = _info(connection)
    usage = f" ({info['used_memory_human']} of {info['maxmemory_human']})" if info else ""
    return redact(f"Redis at {connection.address} is at or over its maxmemory{usage}")


def _probes(key: str) -> list[Command]:
    """The commands that hosts tend to disable. An error about their arguments shows they exist."""
    return [
        ("EVAL", "return 1", 0),
        ("EVALSHA", "0" * 40, 0),
        ("BLMOVE", key, key, "LEFT", "LEFT", -1),
    ]


def _info(connection: Connection) -> dict[str, str]:
    reply = connection.attempt("INFO") or b""  # ACLs often withhold it, and jobs run without it
    lines = reply.decode(errors="replace").splitlines()
    return {name: value for name, _, value in (line.partition(":") for line in lines)}
