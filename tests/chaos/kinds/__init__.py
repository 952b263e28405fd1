"""The kinds of job. To add a feature to the run, write a JobKind and list it here."""

from chaos.kinds.batches import Batched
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
)


def all_kinds(app):
    return [kind(app) for kind in KINDS]
