"""HUP: a new reading of the config, under the promise that a count is a ceiling and a floor."""

import signal

import pytest

from support import Pool, holds_for, until


def test_a_count_of_one_never_runs_two_jobs_through_a_reload(site):
    pool = site.start()
    old = site.hold("first")
    site.push("hold", "second")
    site.run("reload")
    holds_for(0.3, lambda: site.values("start") == ["first"])
    site.open("first")
    assert site.await_event("start", "second")["pid"] != old
    assert [event["kind"] for event in site.events()] == ["start", "end", "start"]
    pool.await_workers(1, other_than={old})


def test_a_free_slot_does_not_wait_for_a_busy_one(site):
    site.config("default: 2")
    pool = site.start()
    old = pool.workers()
    site.hold("long")
    site.run("reload")
    site.push("note")
    assert site.await_event("note")["pid"] not in old


@pytest.mark.matrix
@pytest.mark.parametrize("how", ["reload", "scale"])
def test_when_a_count_falls_running_jobs_finish_and_still_count(site, how):
    site.config("default: 4")
    site.start()
    for gate in "abc":
        site.hold(gate)
    site.config("default: 2")
    site.run(*(["reload"] if how == "reload" else ["scale", "default", 2]))
    site.push("hold", "d")
    site.push("hold", "e")

    site.open("a")
    site.await_event("end", "a")
    holds_for(0.3, lambda: site.values("start") == list("abc"))
    site.open("b")
    site.await_event("start", "d")
    holds_for(0.3, lambda: site.values("start") == list("abcd"))
    site.open("c")
    site.await_event("start", "e")


def test_when_a_count_falls_the_idle_go_first(site):
    site.config("default: 3")
    pool = site.start()
    busy = site.hold("job")
    site.run("scale", "default", 1)
    assert pool.await_workers(1) == {busy}


def test_a_changed_queue_list_is_a_new_group(site):
    site.start()
    site.hold("old")
    site.config('"default,more": 1')
    site.run("reload")
    site.hold("new")
    assert not site.events("end")


def test_a_reload_does_not_load_new_code(site):
    site.start()
    site.app("raise SystemExit('imported again')")
    site.run("reload")
    site.push("note")
    site.await_event("note")


def test_a_bad_file_at_hup_changes_nothing(site):
    site.config("default: 2")
    pool = site.start()
    workers = pool.await_workers(2, "Waiting")
    files = {
        "default: 2\nmail: many": "pool.yml, line 2",
        'default: 2\n"mail,s': "pool.yml, line 2",
        "": "yields no worker",
        "default: 2\nsettings: {namespace: other}": "cannot change namespace",
        None: "pool.yml",
    }
    for number, (text, cause) in enumerate(files.items(), 1):
        site.config(text) if text is not None else (site.path / "pool.yml").unlink()
        pool.signal(signal.SIGHUP)
        until(lambda number=number: site.log().count("the reload was refused") == number)
        assert cause in site.log().splitlines()[-1]
    assert "pool.yml" in site.run("reload", status=2).stderr
    assert pool.workers() == workers
    site.push("note")
    assert site.await_event("note")["pid"] in workers


def test_a_reload_whose_workers_cannot_start_changes_nothing(site):
    site.app("""
        @app.after_fork
        def connect(worker):
            if worker.group == "reports":
                raise RuntimeError("no warehouse")
    """)
    pool = site.start()
    workers = pool.workers()
    site.config("default: 3\nreports: 1")
    assert "no warehouse" in site.run("reload", status=1).stderr
    assert pool.await_workers(1) == workers


def test_a_bad_file_does_not_fail_the_good_reload_that_is_under_way(site):
    site.app("app.after_fork(lambda worker: worker.group == 'slow' and hold('boot'))")
    pool = site.start()
    site.config("slow: 1")
    first = site.spawn("reload")
    site.await_event("start", "boot")
    site.config("slow: many")
    site.run("reload", status=2)
    site.open("boot")
    assert first.wait() == 0
    pool.await_workers(1, "Waiting for slow")


def test_the_last_of_many_quick_reloads_wins(site):
    pool = site.start()
    for count in (5, 2, 7, 1, 4, 3):
        site.write("next.yml", f"default: {count}").replace(site.path / "pool.yml")
        pool.signal(signal.SIGHUP)
    site.run("reload")
    pool.await_workers(3, "Waiting")


def test_after_a_rotation_all_logs_move_to_new_files_even_in_a_busy_worker(site):
    site.app("""
        import logging, sys
        logging.basicConfig(filename=SITE / "app.log", level=logging.INFO)

        @app.job
        def chatter():
            record("start")
            while not is_open("rotated"):
                time.sleep(0.01)
            print("to stdout")
            print("to stderr", file=sys.stderr)
            logging.info("to the app's log")
            record("end")
    """)
    site.run("--daemon", "-p", site.pidfile, "-o", "out.log", "-e", "err.log")
    site.push("chatter")
    site.await_event("start")
    logs = [site.path / name for name in ("out.log", "err.log", "app.log")]
    for log in logs:
        log.rename(f"{log}.1")
    Pool(site.pid()).signal(signal.SIGHUP)
    until(lambda: logs[0].exists() and "reloaded" in logs[0].read_text())
    site.open("rotated")
    site.await_event("end")
    for log, text in zip(logs, ("to stdout", "to stderr", "to the app's log"), strict=True):
        assert text in log.read_text()
        assert text not in log.with_suffix(".log.1").read_text()
