"""From a claimed message to Celery's `Request`. This loads the body, so only workers may use it."""

from collections.abc import Mapping
from typing import Any

import msgspec
from celery import Task
from celery.exceptions import InvalidTaskError
from celery.utils.imports import symbol_by_name
from celery.worker.request import Request
from celery.worker.strategy import hybrid_to_proto2, proto1_to_proto2
from kombu.serialization import prepare_accept_content, registry
from kombu.transport import virtual
from kombu.utils import json

from jobpool.engines.celery.node import Node
from jobpool.integrations.observed_job import ObservedJob
from jobpool.queue import celery
from jobpool.queue.celery import Envelope
from jobpool.queue.claims import Claim
from jobpool.queue.errors import LONGEST_DURATION
from jobpool.queue.keys import queue_of
from jobpool.queue.payload import Payload

JSON, TYPED = "application/json", b'"__type__"'  # by which kombu marks a date, a UUID or bytes

_decode, _decode_body = msgspec.json.Decoder(Envelope).decode, msgspec.json.Decoder().decode


class Delivery(msgspec.Struct):
    """A claim that has been read, and names a task that this app has."""

    claim: Claim
    payload: Payload
    request: Request
    rejections: list[bool]  # for each time that the request has rejected it, whether to requeue

    def observed(self) -> ObservedJob:
        queue, request = queue_of(self.claim.queue), self.request
        return ObservedJob(self.payload.name, queue, str(request.id), request.message.headers)


class _Codecs:
    """All that a message needs of a channel, whose acknowledgements are the pool's business."""

    codecs, decode_body = virtual.Channel.codecs, virtual.Channel.decode_body


class _Message(virtual.Message):
    """kombu's message, with a quicker parser for a plain JSON body."""

    def _decode(self) -> Any:
        is_accepted = self.content_type == JSON and (self.accept is None or JSON in self.accept)
        if is_accepted and registry._decoders.get(JSON) is json.loads:  # the app may have its own
            try:
                if TYPED not in self.body:
                    return _decode_body(self.body)
            except (ValueError, TypeError, RecursionError):
                pass  # kombu reads NaN and lone surrogates, and has its own errors
        return super()._decode()


class Reader:
    """Reads messages as Celery's consumer would, with the same refusals."""

    def __init__(self, node: Node) -> None:
        self._node, self._app, self._channel = node, node.app, _Codecs()
        self._accept = prepare_accept_content(node.app.conf.accept_content)
        self._utc, self._events = node.app.uses_utc_timezone(), node.event_dispatcher
        self._classes: dict[str, type[Request]] = {}

    def message(self, envelope: Envelope) -> virtual.Message:
        return _Message(envelope, self._channel, accept=self._accept)

    def request(self, message: virtual.Message, task: Task, **callbacks: Any) -> Request:
        if message.errors:  # of its decompression
            raise message.errors[0][1]
        body, headers, decoded, utc = message.body, message.headers, False, self._utc
        if isinstance(fields := message.payload, dict):
            convert = hybrid_to_proto2 if "args" in fields else proto1_to_proto2
            body, headers, decoded, utc = convert(message, fields)
        if (kind := self._classes.get(task.name)) is None:
            kind = self._classes[task.name] = symbol_by_name(task.Request)
        request = kind(
            message,
            app=self._app,
            task=task,
            hostname=self._node.hostname,
            eventer=self._events if self._events.enabled else None,
            body=body,
            headers=headers,
            decoded=decoded,
            utc=utc,
            **callbacks,
        )
        _check(request)
        embedded = body[2] if decoded else fields[2]  # callbacks, errbacks, chain and chord
        request.request_dict.update(embedded or {}, is_eager=False)
        return request


def _check(request: Request) -> None:
    """Refuse what `Request` lets pass, but would break the worker and not the task."""
    if not isinstance(request.id, str):
        raise InvalidTaskError("the task's id is not text")
    if not isinstance(request.kwargs, (dict, Mapping)):
        raise InvalidTaskError("the task's keyword arguments are not a mapping")
    hard, soft = request.time_limits
    if (hard or soft) and not all(0 <= (limit or 0) <= LONGEST_DURATION for limit in (hard, soft)):
        raise InvalidTaskError(f"the time limits {hard!r} and {soft!r} are out of range")


def envelope_of(raw: bytes) -> Envelope:
    """Raises BadPayload. kombu's parser is the slower, and differs only in these rare cases."""
    try:
        if TYPED not in raw and type((envelope := _decode(raw)).get("properties")) is dict:
            return envelope
    except (ValueError, RecursionError):
        pass
    envelope = celery.parse(raw)
    try:
        return dict(json.loads(raw))
    except (ValueError, TypeError, LookupError):  # a header of a type that kombu does not know
        return envelope


def name_of(message: virtual.Message) -> str:
    name = message.headers.get("task")
    if name is None and isinstance(message.payload, dict):  # protocol 1
        name = message.payload.get("task")
    if not isinstance(name, str):
        raise InvalidTaskError("the message names no task")
    return name
