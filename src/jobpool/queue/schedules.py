"""Cron schedules as pools have published them, for those who do not have the app."""

import contextlib
from collections.abc import Iterable

import msgspec

from jobpool.queue import payload, scripts
from jobpool.queue.client import Client
from jobpool.queue.format import RESQUE


class Definition(msgspec.Struct, frozen=True):
    """What a schedule enqueues, and when."""

    id: str  # of its runs
    job: str
    queue: str
    cron: str
    zone: str
    payload: str

    def enqueue(self, client: Client) -> bool:
        """Now, whatever the calendar says. False if the last run has not ended."""
        stored = self.payload.encode()
        meta = payload.read(stored).meta
        run, keep = payload.new_run(recorded=bool(meta.keep)), payload.milliseconds(meta.keep)
        job = RESQUE.rewrite_open(stored, msgspec.structs.replace(meta, run=run, id=self.id))
        return not any(
            client.run(scripts.ENQUEUE_TRACKED, self.queue, 0, 0, keep, 0, job, self.id, run)
        )


def publish(client: Client, definitions: Iterable[tuple[bytes, Definition]]) -> None:
    """A full Redis refuses this, which must not keep a schedule from firing."""
    for key, definition in definitions:
        client.attempt("HSET", client.keys.cron_definitions, key, msgspec.json.encode(definition))


def published(client: Client) -> list[tuple[Definition, int | None]]:
    """Those that no pool has given up, each with the microsecond at which it last fired."""
    keys, found = client.keys, []
    retired, fired = client.hash(keys.cron_retired), client.hash(keys.cron_fired)
    for key, text in sorted(client.hash(keys.cron_definitions).items()):
        with contextlib.suppress(ValueError):  # a later release's
            if key not in retired:
                last = int(fired[key]) if key in fired else None
                found.append((msgspec.json.decode(text, type=Definition), last))
    return found
