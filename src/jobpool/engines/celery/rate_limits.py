"""A task's `rate_limit`, as a limit that holds across all pools."""

import json

from celery import Celery
from celery.utils.time import rate
from msgspec.structs import replace

from jobpool.config import ConfigError
from jobpool.queue import celery, outcomes
from jobpool.queue.celery import Envelope
from jobpool.queue.claims import Claim, Outcome
from jobpool.queue.limit import Limit, Rules
from jobpool.queue.payload import Meta

FINEST_SPACING = 0.02  # seconds; waking a worker for each task of a higher rate would fall behind


def rules_of(app: Celery) -> Rules:
    rules = Rules()
    for name, task in app.tasks.items():
        try:
            per_second = 0 if app.conf.worker_disable_rate_limits else rate(task.rate_limit)
            rules.add(as_sent(name), _limit(name, per_second) if per_second else None)
        except (ValueError, LookupError, OverflowError) as error:
            problem = f"the rate_limit {task.rate_limit!r} of {name} cannot be used"
            raise ConfigError(f"{problem}: {error}") from None
    return rules


def as_sent(name: str) -> str:
    """As it stands in a message, which is how the claim compares it."""
    return json.dumps(name)[1:-1]


def has_passed_by(envelope: Envelope, meta: Meta) -> bool:
    """Whether the claim has applied no limit, as the task has an ETA or is of protocol 1."""
    headers = envelope.get("headers") or {}
    return bool(meta.at < 0 and headers.get("eta")) or not ("task" in headers or "task" in envelope)


def once_more(claim: Claim, meta: Meta, name: str) -> Outcome:
    """Back to its queue, in a form that the next claim will apply the limit to."""
    named = celery.write(celery.parse(claim.raw) | {"task": name})
    return outcomes.later(replace(claim, raw=named), meta, 0)


def _limit(name: str, per_second: float) -> Limit:
    """Celery spaces tasks evenly: "100/m" is one in 0.6 s, and never a hundred at once."""
    count = max(int(per_second * FINEST_SPACING), 1)
    seconds = f"{count / per_second:.6f}".rstrip("0").rstrip(".")
    return Limit(name, rate=f"{count}/{seconds}s")
