"""Cancelling a job, wherever it is. cancel.lua has the steps, and endings.lua the marks."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from jobpool.queue import payload, scripts
from jobpool.queue.search import search

if TYPE_CHECKING:
    from jobpool.queue.client import Client
    from jobpool.queue.connection import Argument

# For so long, a running job may still succeed. After that it is cancelled however it ends.
WAIT_FOR_STOP, POLL = 0.7, 0.01


def cancel(client: Client, run: str, id: str, likely_queue: str) -> bool:
    """`id` is the job's unique id, if it is known to have one."""

    def step(name: str, *arguments: Argument) -> bytes:
        reply: bytes = client.run(scripts.CANCEL, name, run, *arguments)
        return reply

    answer = step("begin", id, likely_queue, int(run.startswith(payload.RECORDED)))
    if answer == b"unknown":
        if not (job := search(client, run, likely_queue)):
            answer = step("give_up")
        elif job.claim:
            answer = step("stop", *job.claim)
        else:
            index = "" if job.position is None else job.position
            lane = [job.lane] if job.lane else []
            answer = step("remove", job.queue, index, job.due, job.id, job.keep, *lane)
    deadline = time.monotonic() + WAIT_FOR_STOP
    while answer == b"running":
        time.sleep(POLL)
        answer = step("hear" if time.monotonic() < deadline else "insist")
    return answer == b"yes"
