"""The failed list as a source."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from jobpool.fleet import stores
from jobpool.fleet.lists import rows, scripts
from jobpool.fleet.lists.dialects import dialect_of
from jobpool.fleet.refs import Place, Position
from jobpool.fleet.stores import Chunk, Entry, Failures, Store, Tally
from jobpool.fleet.types import JobDetail, JobRow
from jobpool.queue.failed import FailedList, Removal
from jobpool.queue.failure import FailureRecord

TOP = Position(2**50)
RESULTS = {
    Removal.REMOVED: stores.DONE,
    Removal.GONE: stores.GONE,
    Removal.ID_HELD: stores.ID_HELD,
    Removal.BROKEN_QUEUE: stores.BROKEN_QUEUE,
    Removal.INCOMPLETE: stores.INCOMPLETE,
}


class _Job(msgspec.Struct, gc=False):
    name: str = msgspec.field(name="class")


class _Kind(msgspec.Struct, gc=False):
    payload: _Job
    exception: str


_read_kind = msgspec.json.Decoder(_Kind).decode


class Failed(Failures):
    """Its entries are the records' bytes."""

    def __init__(self, store: Store, place: Place, length: int | None = None) -> None:
        super().__init__(store, place, length)
        self.dialect, self._list = dialect_of(self.client), FailedList(store.client)

    def read(self, start: Position | None, most: int) -> Chunk:
        where = self._list.key, "left", "", (start or TOP).at
        first, more, items = self.client.run(scripts.READ_LIST, *where, -1, most)
        # A blank is what a dashboard's removal has left behind.
        entries = [Entry(Position(first - n), raw) for n, raw in enumerate(items) if raw]
        return Chunk(entries, Position(first - len(items)) if more else None)

    def kind(self, entry: Entry) -> tuple[str, str]:
        try:
            kind = _read_kind(entry.data)
        except (ValueError, RecursionError):
            row = self.describe(entry)
            return row.name, row.exception or ""
        return kind.payload.name, kind.exception

    def describe(self, entry: Entry) -> JobRow:
        record = _record(entry)
        job = record.read().job or b""
        fields = self.dialect.fields_of(job) | rows.failure_fields(record)
        if not (fields["run"] or fields["id"] != rows.digest(job)):
            fields["id"] = record.id  # which tells apart the failures of equal jobs
        return JobRow(**fields, state="failed", engine=self.engine, size=len(job))

    def key(self, entry: Entry) -> str:
        return _record(entry).id

    def detail(self, entry: Entry) -> JobDetail:
        fields, row = _record(entry).read(), self.with_ref(self.describe(entry), entry)
        lines = fields.value("backtrace")
        detail = rows.detail_of(self.client, row, entry.data if fields.job is None else fields.job)
        backtrace = list(map(str, lines)) if isinstance(lines, list) else []
        return replace(detail, backtrace=backtrace)

    def was_retried(self, entry: Entry) -> bool:
        return b'"retried_at"' in entry.data and bool(self.describe(entry).retried_at)

    def retry(self, entries: Sequence[Entry], to: str | None) -> Tally:
        results = self._list.retry(list(map(_record, entries)), to)
        return Tally({RESULTS[result]: count for result, count in results.items()})

    def delete(self, entries: Sequence[Entry]) -> Tally:
        return Tally({stores.DONE: self._list.clear(list(map(_record, entries)))})


def _record(entry: Entry) -> FailureRecord:
    return FailureRecord(entry.position.at, entry.data)
