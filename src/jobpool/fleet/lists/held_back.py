"""Jobs that wait outside every queue: for their batch, or for the running job that they replace."""

from collections.abc import Sequence

from jobpool.fleet.lists import scripts
from jobpool.fleet.lists.sources import Jobs, Stored
from jobpool.fleet.refs import JobRef, Position
from jobpool.fleet.stores import Chunk, Entry

CLOSING, REPLACING = "\0\0closing", "\0\0replacing"  # the parts of their places
CLOSED = b"-1}}"  # ends a job that has no due time yet


class HeldBack(Jobs):
    """One of the two hashes, in no order. A position is an HSCAN's cursor, and a skip."""

    @property
    def redis_key(self) -> str:
        keys = self.client.keys
        return keys.closing_jobs if self.place.part == CLOSING else keys.replacement_jobs

    def read(self, start: Position | None, most: int) -> Chunk:
        first, skip, _ = start or Position(0)
        following, steps = self.client.run(scripts.SCAN_HASH, self.redis_key, first)
        read = self._closing if self.place.part == CLOSING else self._replacing
        entries = [
            Entry(Position(int(cursor), number), read(value))
            for cursor, values in steps
            for number, value in enumerate(values)
            if int(cursor) != first or number >= skip
        ]
        return Chunk(entries, Position(int(following)) if int(following) else None)

    def near(self, position: Position) -> Position:
        return Position(position.at)

    def cancel(self, refs: Sequence[JobRef]) -> list[str]:
        return [self.dialect.stop(self.client, ref) for ref in refs]

    def _closing(self, value: bytes) -> Stored:
        """batches.lua has the fields."""
        batch, queue, *_, job = value.split(b"\0", 6)
        return Stored(job + CLOSED, queue.decode(), {"why": f"it waits for batch {batch.decode()}"})

    def _replacing(self, job: bytes) -> Stored:
        id = self.dialect.fields_of(job + CLOSED)["id"]
        place = self.client.call("HGET", self.client.keys.replacements, id) or b"\0"
        why = "it waits for the running job that it replaces"
        return Stored(job + CLOSED, place.split(b"\0")[1].decode(), {"why": why})
