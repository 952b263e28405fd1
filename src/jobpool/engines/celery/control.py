"""The control process: it takes remote commands and sends heartbeat events, whatever tasks do."""

import contextlib
import hashlib
import time
from typing import Any

import redis
from celery import signals
from celery.utils.collections import AttributeDict
from kombu.exceptions import OperationalError
from kombu.serialization import prepare_accept_content
from kombu.utils.json import loads

from jobpool.engines.celery.commands import HEARTBEAT_EVERY, Commands
from jobpool.engines.celery.events import AS_CONFIGURED, IMPATIENT
from jobpool.pool.engine import Sidecar
from jobpool.pool.log import Outage, log
from jobpool.queue.connection import is_lasting
from jobpool.queue.errors import RedisUnavailable

POLL = 0.1
PING_AFTER = 5.0  # of silence. After as much again, the connection counts as lost.
DIGEST, REMEMBERED = 16, 4096  # bytes for each command, and commands


class Control:
    """Listens from before the pool's first task until after its last, or until a swap."""

    def __init__(self, commands: Commands, sidecar: Sidecar) -> None:
        self._commands, self._sidecar, self._app = commands, sidecar, commands.node.app
        self._outage, self._heartbeat_at, self._is_ready = Outage("remote control"), 0.0, False
        self._obeyed = sidecar.shared_memory("celery commands", DIGEST * (REMEMBERED + 1))
        hostname = commands.node.hostname
        state = AttributeDict(app=self._app, hostname=hostname, consumer=commands.node, tset=set)
        self._mailbox = self._app.control.mailbox
        self._node = self._mailbox.Node(hostname, state, handlers=commands.handlers())

    def run(self) -> None:
        if self._sidecar.state.first_start:
            self._commands.events.switch(AS_CONFIGURED)
        while self._is_needed():
            connection = self._app.connection_for_read(transport_options=IMPATIENT)
            try:
                self._listen(connection.channel())
            except (redis.RedisError, OperationalError, OSError, RedisUnavailable) as error:
                self._outage.began(error)
                if is_lasting(error):  # tasks can run all the same
                    self._get_ready()
                self._do_periodic_work()
                self._sidecar.wait(2 * POLL)
            finally:
                connection.collect()
        if self._heartbeat_at and self._sidecar.ending:
            self._commands.announce("worker-offline")

    def _is_needed(self) -> bool:
        state = self._sidecar.state
        is_replaced = state.leaving and not state.current and not self._commands.terminations
        return not (self._sidecar.ending or is_replaced)

    def _get_ready(self) -> None:
        if not self._is_ready:
            self._is_ready = True
            self._sidecar.ready()

    def _listen(self, channel: Any) -> None:
        """Not through kombu's consumer, which tells neither when it listens nor when it is deaf."""
        self._node.channel = channel
        with contextlib.closing(channel.client.pubsub()) as subscription:
            subscription.subscribe(channel._get_publish_topic(self._mailbox.exchange.name, ""))
            heard_at, has_pinged = time.monotonic(), False
            while self._is_needed():
                if news := subscription.get_message(timeout=POLL):
                    self._take(news, channel)
                    heard_at, has_pinged = time.monotonic(), False
                elif time.monotonic() > heard_at + PING_AFTER:
                    if has_pinged:
                        raise TimeoutError("the broker does not answer")
                    subscription.ping()
                    heard_at, has_pinged = time.monotonic(), True
                self._do_periodic_work()

    def _take(self, news: dict[str, Any], channel: Any) -> None:
        with self._sidecar.exclusive():
            if news["type"] == "subscribe":
                self._commands.revocations.load()  # other pools may have heard more meanwhile
                self._outage.ended()
                self._get_ready()
            elif news["type"] == "message" and self._is_first_to_hear(news["data"]):
                self._obey(news["data"], channel)

    def _is_first_to_hear(self, raw: bytes) -> bool:
        """Two generations listen during a swap, so that no command is missed. One must obey it."""
        digest, ring = hashlib.blake2b(raw, digest_size=DIGEST).digest(), self._obeyed
        if ring.find(digest, DIGEST) >= 0:
            return False
        place = int.from_bytes(ring[:DIGEST]) % REMEMBERED + 1
        ring[:DIGEST] = place.to_bytes(DIGEST)
        ring[place * DIGEST : (place + 1) * DIGEST] = digest
        return True

    def _obey(self, raw: bytes, channel: Any) -> None:
        if not self._app.conf.worker_enable_remote_control:
            return
        try:
            message = channel.Message(loads(raw), channel=channel)
            message.accept = prepare_accept_content(self._mailbox.accept)
            self._app.clock.forward()
            self._node.handle_message(message.decode(), message)
        except Exception as error:
            log.error("a remote command could not be read or answered: %r", error)

    def _do_periodic_work(self) -> None:
        self._commands.terminations.enforce()
        state, now = self._sidecar.state, time.monotonic()
        if state.current:
            self._commands.cancelled.report()
        if state.current and now >= self._heartbeat_at:
            signals.heartbeat_sent.send(sender=self._commands.node)  # liveness probes hang on it
            self._commands.announce("worker-heartbeat" if self._heartbeat_at else "worker-online")
            self._heartbeat_at = now + HEARTBEAT_EVERY
