"""A Celery message as it lies in Redis: kombu's JSON envelope around a body that is not read here.

The body may be a pickle, which only a worker may load. Our bookkeeping is a last field of the
envelope, which Celery's own workers ignore.
"""

import base64
import contextlib
import json
from typing import Any, NamedTuple

import msgspec

from jobpool.queue import payload
from jobpool.queue.errors import BadPayload
from jobpool.queue.failure import encodable
from jobpool.queue.keys import SUFFIX, Keys, queue_of
from jobpool.queue.payload import Meta, Payload

NAMESPACE = "celery-jobpool"  # of our keys on the broker, after its global_keyprefix
# Ends the name of a queue's first list, which only pools serve. It has the tasks that have lost
# their worker, and those whose ETA has come, which Celery too runs before all that wait.
FIRST = f"{SUFFIX}.jobpool-first"
LOSS = "jobpool_loss"  # the field in which a lost task's message says how
HOME = "jobpool_list"  # that in which a task with an ETA names the list that it was sent to
UNNAMED = "(protocol 1)"  # whose name is in the body

Envelope = dict[str, Any]


class Description(NamedTuple):
    """What can be said of a task without loading its body."""

    name: str
    id: str
    args: str  # as the producer has written them for logs
    kwargs: str


def queue_key(keys: Keys, queue: str) -> str:
    return keys.prefix.removesuffix(f"{NAMESPACE}:") + queue.replace(SUFFIX, "", 1)


def parse(raw: bytes) -> Envelope:
    """Python's own parser wrote it, and reads NaN and lone surrogates as kombu would."""
    try:
        envelope = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise BadPayload(f"the message is not JSON: {error}") from None
    if not (isinstance(envelope, dict) and isinstance(envelope.get("properties"), dict)):
        raise BadPayload('the message is not like Celery\'s {"body": …, "properties": {…}}')
    return envelope


def write(envelope: Envelope) -> bytes:
    last = {"jobpool": envelope["jobpool"]} if "jobpool" in envelope else {}
    others = {name: value for name, value in envelope.items() if name != "jobpool"}
    return json.dumps(others | last, separators=(",", ":")).encode()


def meta_of(envelope: Envelope) -> Meta:
    try:
        return msgspec.convert(envelope.get("jobpool", {}), Meta)
    except ValueError as error:
        raise BadPayload(f"the message's field `jobpool` is not ours: {error}") from None


def home_of(envelope: Envelope, found_in: str) -> str:
    """The list to which a task goes back."""
    if not found_in.endswith(FIRST):
        return found_in
    home, queue = str(envelope.get(HOME)), queue_of(found_in)
    return home if queue_of(home) == queue and "\0" not in home else queue


def describe(envelope: Envelope) -> Description:
    fields = envelope.get("headers")
    if not (isinstance(fields, dict) and "task" in fields):
        fields = _fields_of_protocol_1(envelope)
    texts = (fields.get(name) or "" for name in ("task", "id", "argsrepr", "kwargsrepr"))
    return Description(*(encodable(str(text)[:2000]) for text in texts))


def read(raw: bytes) -> Payload:
    task = describe(envelope := parse(raw))
    return Payload(task.name, [task.args, task.kwargs], meta_of(envelope))


def rewrite(raw: bytes, meta: Meta) -> bytes:
    return write(parse(raw) | {"jobpool": msgspec.to_builtins(meta)})


def recorded(raw: bytes) -> dict[str, object]:
    """For a failure's record: the task in the shape of a job, and the message beside it."""
    task = describe(parse(raw))
    job = {"class": task.name, "args": [task.args, task.kwargs], "jobpool": {"id": task.id}}
    return payload.recorded_beside(job, raw)


def renewed(raw: bytes) -> bytes:
    """With all of Celery's retries before it again."""
    headers = (envelope := parse(raw)).get("headers")
    if not (isinstance(headers, dict) and headers.get("retries")):
        return raw
    return write(envelope | {"headers": headers | {"retries": 0}})


def _fields_of_protocol_1(envelope: Envelope) -> dict[str, Any]:
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if envelope["content-type"] == "application/json":
            body = json.loads(base64.b64decode(envelope["body"]))
            return {**body, "argsrepr": body.get("args"), "kwargsrepr": body.get("kwargs")}
    return {"task": UNNAMED, "id": envelope["properties"].get("correlation_id")}
