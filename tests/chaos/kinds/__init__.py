"""The kinds of job. To add a feature to the run, write a JobKind and list it here."""

from chaos.kinds.batches import Batched
from chaos.kinds.celery import CeleryChord, CeleryDelayed, CeleryLate, CeleryPlain, CeleryRetried
from chaos.kinds.cron import Cron
from chaos.kinds.exports import AsyncExport, Export
from chaos.kinds.limited import AsyncOneAtATime, OneAtATime, Rated
from chaos.kinds.plain import Async, Plain, RqPlain
from chaos.kinds.rescheduled import Rescheduled
from chaos.kinds.results import Result, RqResult
from chaos.kinds.retries import Retried, RqRetried
from chaos.kinds.timeouts import AsyncTimeout, RqTimeout, Timeout
from chaos.kinds.unique import Unique

KINDS = (
    *(Plain, Async, RqPlain),
    *(Retried, RqRetried),
    *(Timeout, AsyncTimeout, RqTimeout),
    *(Result, RqResult),
    Unique,
    Rescheduled,
    Batched,
    *(Export, AsyncExport),
    *(OneAtATime, AsyncOneAtATime, Rated),
    Cron,
    *(CeleryPlain, CeleryLate, CeleryDelayed, CeleryRetried, CeleryChord),
)


def all_kinds(app, celery_app=None, sent=None):
    kinds = [kind(app) for kind in KINDS]
    for kind in kinds:
        if celery_app and isinstance(kind, CeleryPlain):
            kind.join(celery_app, sent)
    return kinds
