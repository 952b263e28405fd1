"""The failed list as a source."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from jobpool.fleet import stores
from jobpool.fleet.lists import rows, scripts
from jobpool.fleet.lists.dialects import dialect_of
from jobpool.fleet.refs import Place, Position
from jobpool.fleet.stores import Chunk, Entry, Failures, Gist, Store, Tally
from jobpool.fleet.types import JobDetail, JobRow
from jobpool.queue.failed import FailedList, Removal
from jobpool.queue.failure import FailureRecord, Fields, failed_by

UNREADABLE = "(unreadable record)"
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


class _Texts(msgspec.Struct, gc=False):
    """A record's plain fields. Its backtrace is passed over."""

    payload: _Job
    queue: str = ""
    exception: str = ""
    error: str = ""
    failed_at: str = ""
    worker: str = ""
    retried_at: str = ""


_decode = msgspec.json.Decoder(_Texts).decode


def _texts(raw: bytes) -> _Texts:
    """The usual record is read in one call, and another program's odd one field by field."""
    try:
        return _decode(raw)
    except (ValueError, RecursionError):
        fields = Fields(raw)
        job = _Job(fields.name if fields else UNREADABLE)
        return _Texts(job, *map(fields.text, _Texts.__struct_fields__[1:]))


@lru_cache(1024)
def _time(failed_at: str) -> datetime | None:
    latest = failed_by(failed_at)
    return rows.moment((latest - 1) * 1e6) if latest else None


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

    def gist(self, entry: Entry) -> Gist:
        texts = _texts(entry.data)
        return Gist(texts.payload.name, texts.exception, texts.queue, _time(texts.failed_at))

    def describe(self, entry: Entry) -> JobRow:
        record, texts = _record(entry), _texts(entry.data)
        job, id = record.read().job or b"", record.id
        fields = self.dialect.fields_of(job)
        fields.update(name=texts.payload.name, at=_time(texts.failed_at))
        if not fields["run"] and fields["id"] == rows.digest(job):
            fields["id"] = id  # which tells apart the failures of equal jobs
        return JobRow(
            **fields,
            state="failed",
            engine=self.engine,
            queue=texts.queue,
            size=len(job),
            worker=texts.worker,
            exception=texts.exception,
            error=texts.error,
            failure_id=id,
            failed_at=texts.failed_at,
            retried_at=texts.retried_at or None,
        )

    def key(self, entry: Entry) -> str:
        return _record(entry).id

    def detail(self, entry: Entry) -> JobDetail:
        fields, row = _record(entry).read(), self.with_ref(self.describe(entry), entry)
        lines = fields.value("backtrace")
        detail = rows.detail_of(self.client, row, entry.data if fields.job is None else fields.job)
        backtrace = list(map(str, lines)) if isinstance(lines, list) else []
        return replace(detail, backtrace=backtrace)

    def was_retried(self, entry: Entry) -> bool:
        return b'"retried_at"' in entry.data and bool(_texts(entry.data).retried_at)

    def retry(self, entries: Sequence[Entry], to: str | None) -> Tally:
        results = self._list.retry(list(map(_record, entries)), to)
        return Tally({RESULTS[result]: count for result, count in results.items()})

    def delete(self, entries: Sequence[Entry]) -> Tally:
        return Tally({stores.DONE: self._list.clear(list(map(_record, entries)))})


def _record(entry: Entry) -> FailureRecord:
    return FailureRecord(entry.position.at, entry.data)
