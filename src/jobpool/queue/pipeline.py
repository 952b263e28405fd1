"""Running scripts from an event loop, without a thread and many in one round trip.

One request is under way at a time, and the calls that gather meanwhile make up the next. What
could block the loop is left to a thread: connecting, testing an idle connection, a large call.
"""

from __future__ import annotations

import asyncio
import os
from collections import deque
from operator import length_hint
from typing import Any, NamedTuple

from redis.exceptions import NoScriptError, RedisError

from jobpool.queue.client import Client
from jobpool.queue.connection import Argument, Connection
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.scripts import Script

MOST_BYTES = 16 * 1024  # of a request: a socket's buffer takes so many without blocking
BYTES_PER_CALL = 150  # beside its arguments
NOT_RUN = object()  # in place of a reply: the call is left to a thread


class Call(NamedTuple):
    """A script with its arguments."""

    script: Script
    arguments: tuple[Argument, ...]
    size: int


async def run(client: Client, script: Script, *arguments: Argument) -> Any:
    """As `client.run`."""
    call, reply = (
        Call(script, arguments, BYTES_PER_CALL + sum(map(length_hint, arguments))),
        NOT_RUN,
    )
    if call.size <= MOST_BYTES:
        key = client, asyncio.get_running_loop()
        reply = await (_busy[key].join(call) if key in _busy else Pipeline(*key).begin(call))
    if reply is NOT_RUN:
        return await asyncio.to_thread(client.run, script, *arguments)
    if isinstance(reply, RedisUnavailable):
        raise type(reply)(*reply.args)  # others may have got the same one
    return reply


async def readable(connection: Connection, timeout: float) -> bool:
    """Wait for a reply to begin. False if none does within so many seconds."""
    loop, socket = asyncio.get_running_loop(), connection.fileno()
    answered: asyncio.Future[bool] = loop.create_future()
    loop.add_reader(socket, _resolve, answered, True)
    alarm = loop.call_later(timeout, _resolve, answered, False)
    try:
        return await answered
    finally:
        alarm.cancel()
        loop.remove_reader(socket)


class Pipeline:
    """One loop's calls on one client. It lasts for as long as it has a request under way."""

    def __init__(self, client: Client, loop: asyncio.AbstractEventLoop) -> None:
        self._client, self._loop = client, loop
        self._waiting: deque[tuple[Call, asyncio.Future[Any]]] = deque()

    async def begin(self, call: Call) -> Any:
        """Make the first request. A task is started only if others have joined by its end."""
        _busy[self._client, self._loop] = self
        try:
            return (await self._request([call]))[0]
        finally:
            if not all(reply.cancelled() for _, reply in self._waiting):
                self._sender = self._loop.create_task(self._send_waiting())
                self._sender.add_done_callback(self._end)
            else:
                self._end()

    def join(self, call: Call) -> asyncio.Future[Any]:
        self._waiting.append((call, reply := self._loop.create_future()))
        return reply

    async def _send_waiting(self) -> None:
        while self._waiting:
            calls, size = [], 0
            for call, _ in self._waiting:
                if (size := size + call.size) > MOST_BYTES:
                    break
                calls.append(call)
            try:
                replies = await self._request(calls)
            except BaseException:
                for _ in calls:  # which may have run
                    self._waiting.popleft()[1].cancel()
                raise
            for reply in replies:
                _resolve(self._waiting.popleft()[1], reply)

    def _end(self, _sender: object = None) -> None:
        _busy.pop((self._client, self._loop), None)
        for _, reply in self._waiting:
            _resolve(reply, NOT_RUN)

    async def _request(self, calls: list[Call]) -> list[Any]:
        """A reply for each call, with errors as values."""
        if not (connection := self._client.take_if_ready()):
            return [NOT_RUN] * len(calls)
        replies: list[Any] = []
        try:
            connection.send(
                *[connection.invocation(each.script, *each.arguments) for each in calls]
            )
            for _ in calls:
                has_come = replies and connection.has_reply()
                if not (has_come or await readable(connection, connection.timeout)):
                    raise connection.failure(TimeoutError("it does not answer"))
                replies.append(connection.read(refusable=True))
        except BaseException as error:
            self._client.give_up(connection, error)
            if not isinstance(error, RedisUnavailable):
                raise
            replies += [error] * (len(calls) - len(replies))
        replies = [_judged(connection, reply) for reply in replies]
        self._client.put_back(connection)
        return replies


_busy: dict[tuple[Client, asyncio.AbstractEventLoop], Pipeline] = {}
os.register_at_fork(after_in_child=_busy.clear)


def _judged(connection: Connection, reply: object) -> object:
    if isinstance(reply, NoScriptError):
        return NOT_RUN
    return connection.failure(reply) if isinstance(reply, RedisError) else reply


def _resolve(future: asyncio.Future[Any], value: object) -> None:
    if not future.done():  # else it was cancelled
        future.set_result(value)
