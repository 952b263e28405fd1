"""One App among threads, forks and signals, and with a URL that was written for other clients."""

import signal

import pytest

import jobpool


def arguments(site):
    return [tuple(job["args"]) for job in site.waiting()]


def test_threads_and_forks_share_an_app(site):
    site.python("""
        import os, threading

        def produce(name):
            for number in range(100):
                # Each reply is unlike the last, so one that reached the wrong caller would show.
                same_id = jobs.note.options(id=f"{name}:{number}")
                first, second = same_id.enqueue([name, number]), same_id.enqueue()
                if not first or second or first.run != second.run:
                    os._exit(1)

        produce("parent")
        threads = [threading.Thread(target=produce, args=(f"thread {n}",)) for n in range(4)]
        children = []
        for n, thread in enumerate(threads):
            thread.start()
            if not (pid := os.fork()):
                produce(f"fork {n}")
                raise SystemExit  # runs finalizers, which must not hang up on the parent
            children.append(pid)
        for thread, pid in zip(threads, children):
            thread.join()
            assert os.waitpid(pid, 0)[1] == 0
    """)
    sent = [tuple(job["args"][0]) for job in site.waiting()]
    assert len(sent) == len(set(sent)) == 900


def test_a_connection_that_the_server_closed_meanwhile_costs_no_enqueue(site):
    app = jobpool.App(site.server.url, "resque")
    app.enqueue("Job", 1)
    assert site.redis.client_kill_filter(_type="normal", skipme=True) == 1
    app.enqueue("Job", 2)
    assert arguments(site) == [(1,), (2,)]


def test_no_option_in_the_url_has_an_enqueue_sent_twice(site):
    options = "retry_on_timeout=yes&retry_on_error=TimeoutError&socket_timeout=0.5"
    foreign = "max_connections=5&timeout=3&decode_responses=1&protocol=3&health_check_interval=1"
    app = jobpool.App(f"{site.server.url}?{options}&{foreign}", "resque")
    app.enqueue("Job", 1)
    site.server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(jobpool.RedisUnavailable, match=r"not confirmed.*Timeout"):
        app.enqueue("Job", 2)
    site.server.process.send_signal(signal.SIGCONT)
    app.enqueue("Job", 3)
    assert sorted(arguments(site)) in ([(1,), (2,), (3,)], [(1,), (3,)])


def test_a_short_socket_timeout_does_not_end_the_wait_for_a_result(site):
    app = jobpool.App(f"{site.server.url}?socket_timeout=1.5", "resque")
    with pytest.raises(TimeoutError, match="has not finished"):
        app.job(keep_result=1, name="Job")(lambda: None).enqueue().result(timeout=1.8)


def test_an_exception_from_a_signal_leaves_no_reply_for_the_next_command(site):
    class Interrupted(BaseException):
        pass

    def interrupt(*_):
        raise Interrupted

    store = jobpool.App(site.server.url, "resque").client()

    def ask_and_be_interrupted(link):
        link.send(("ECHO", "first"))
        signal.raise_signal(signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, interrupt)
    with pytest.raises(Interrupted):
        store.borrow(ask_and_be_interrupted)
    signal.signal(signal.SIGUSR1, before)
    assert store.call("ECHO", "second") == b"second"
