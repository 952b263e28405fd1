"""`aenqueue` on a connection that is in use, where it goes without a thread."""

import asyncio
import json

import pytest
import uvloop

import jobpool
from support.proxy import Proxy


def note_on(url):
    """A job whose app has a connection ready."""
    note = jobpool.App(redis=url, namespace="resque").job(name="note")(lambda value: None)
    note.options(queue="warm").enqueue(0)
    return note


def values(server):
    return [
        json.loads(job)["args"][0] for job in server.client.lrange("resque:queue:default", 0, -1)
    ]


def together(enqueues, run=asyncio.run):
    async def gather():
        return await asyncio.gather(*enqueues, return_exceptions=True)

    return run(gather())


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_many_at_once_share_requests_and_each_gets_its_own_answer(server, run):
    note = note_on(server.url)
    held = note.options(id="7").enqueue(7)
    before = server.client.info("stats")["total_reads_processed"]
    handles = together([note.options(id=str(n)).aenqueue(n) for n in range(500)], run)
    assert server.client.info("stats")["total_reads_processed"] - before < 250
    assert [n for n, handle in enumerate(handles) if not handle] == [7]
    assert handles[7].run == held.run
    assert sorted(values(server)) == list(range(500))


def test_a_refusal_is_its_callers_alone(server):
    note = note_on(server.url)
    server.client.set("resque:queue:broken", "no list")
    queues = ["default", "default", "broken", "default"]
    ends = together([note.options(queue=queue).aenqueue(n) for n, queue in enumerate(queues)])
    assert [type(end).__name__ for end in ends] == ["Handle"] * 2 + ["RedisUnavailable", "Handle"]
    assert values(server) == [0, 1, 3]


def test_large_jobs_and_a_server_that_has_forgotten_the_script(server):
    note, sent = note_on(server.url), ["a", "b" * 3_000_000, "c", "d" * 15_000, "e" * 15_000]
    server.client.script_flush()
    assert all(type(end) is jobpool.Handle for end in together(map(note.aenqueue, sent)))
    assert sorted(values(server)) == sent


def test_a_silent_server_holds_up_no_other_task_and_nothing_is_sent_twice(server):
    async def main(note):
        enqueue, turns = asyncio.create_task(note.aenqueue(1)), 0
        while not enqueue.done():
            await asyncio.sleep(0)
            turns += 1
        with pytest.raises(jobpool.RedisUnavailable, match="enqueue of note was not confirmed"):
            enqueue.result()
        assert turns > 3
        await note.aenqueue(2)

    with Proxy(server) as proxy:
        note = note_on(f"{proxy.url}?socket_timeout=0.5")
        proxy.lose_reply(b"*0", silently=True)
        asyncio.run(main(note))
    assert values(server) == [1, 2]


def test_cancelling_one_leaves_the_others_and_later_loops_alone(server):
    async def main():
        tasks = [asyncio.create_task(note.aenqueue(n)) for n in range(5)]
        await asyncio.sleep(0)
        tasks[0].cancel()  # whose request is under way
        await asyncio.gather(*tasks[1:])
        tasks += [asyncio.create_task(note.aenqueue(-1)) for _ in range(5)]
        await asyncio.sleep(0)  # the loop ends with these

    note = note_on(server.url)
    asyncio.run(main())
    assert asyncio.run(note.aenqueue(5))
    assert sorted(value for value in values(server) if value > 0) == [1, 2, 3, 4, 5]
