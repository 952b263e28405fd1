"""`jobpool --dev`."""

import contextlib
import fcntl
import os
import sys
import termios

import pytest

from support import until

VERSION = "@app.job\ndef version():\n    record('version', {})\n"
BREAK = """
@app.job(timeout=0.5)
def pause(secret):
    breakpoint()
    record("went on", secret)
"""


def await_swaps(site, count):
    until(lambda: site.log().count("has taken over from") >= count)


def test_a_save_swaps_and_a_bad_one_says_why(site):
    site.app(VERSION.format(1))
    site.start("--dev")
    site.app("def broken(:")
    until(lambda: "goes on with the code" in site.log() and "SyntaxError" in site.log())
    site.app("import no_such_module")
    site.await_log("No module named 'no_such_module'")
    site.push("version")
    site.await_event("version", 1)
    site.await_log("jobs.version started, from default")
    site.await_log("jobs.version succeeded after")

    site.app(VERSION.format(2))
    await_swaps(site, 1)
    site.push("version")
    site.await_event("version", 2)
    site.config("default: 2")
    site.await_log("(default: 2)")


def test_a_running_job_starts_again_on_the_new_code(site):
    site.start("--dev")
    old = site.hold("never")
    site.write("helpers/new.py", "")
    site.app("# saved")
    assert site.await_event("start", "never", count=2)["pid"] != old
    assert not site.failures()


def test_a_save_during_the_import_is_not_missed_even_if_size_and_second_are_the_same(site):
    site.write("number.py", "N = 1")
    site.app(f"from number import N\nhold('import')\n{VERSION.format('N')}")
    site.env.pop("PYTHONDONTWRITEBYTECODE", None)
    site.spawn("--dev")
    site.await_event("start", "import")
    site.write("number.py", "N = 2")
    [cached] = site.path.glob("__pycache__/number.*")
    second = int((site.path / "number.py").stat().st_mtime).to_bytes(4, "little")
    cached.write_bytes(cached.read_bytes()[:8] + second + cached.read_bytes()[12:])
    site.open("import")
    await_swaps(site, 1)
    site.push("version")
    assert site.await_event("version")["value"] == 2


class Terminal:
    """A pool in the foreground of a pseudo-terminal."""

    def __init__(self, site):
        self.keyboard, device = os.openpty()
        os.set_blocking(self.keyboard, False)
        self.screen = ""
        self.pool = site.spawn(
            "--dev",
            **dict.fromkeys(("stdin", "stdout", "stderr"), device),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(device)

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def expect(self, text):
        def shown():
            with contextlib.suppress(OSError):
                self.screen += os.read(self.keyboard, 1 << 16).decode()
            return text in self.screen

        try:
            until(shown)
        finally:
            print(self.screen)
        self.screen = self.screen.partition(text)[2]


def test_breakpoint_in_rqs_work_horse(site):
    site.app(BREAK)
    site.config("default: 1\nsettings: {engine: rq}")
    terminal = Terminal(site)
    queue = "rq.Queue(connection=redis.Redis.from_url(os.environ['REDIS_URL']))"
    enqueue = f"import os, redis, rq; {queue}.enqueue('jobs.pause', 21, job_timeout=1)"
    site.run("-c", enqueue, program=sys.executable)
    terminal.expect("(Pdb)")
    terminal.type("p time.sleep(1.2) or f'<{secret * 2}>'\n")
    terminal.expect("<42>")
    terminal.type("c\n")
    terminal.expect("jobs.pause succeeded")
    os.close(terminal.keyboard)


@pytest.mark.matrix
@pytest.mark.parametrize("settings", ["", "fork_per_job: true", "preload: false"])
def test_breakpoint_on_a_terminal_after_a_swap(site, settings):
    site.config(f"default: 1\nsettings: {{{settings}}}")
    terminal = Terminal(site)
    terminal.expect("is ready")
    site.app(BREAK)
    terminal.expect("has taken over from")
    site.push("pause", 21)
    terminal.expect("(Pdb)")
    terminal.type("p time.sleep(1) or f'<{secret * 2}>'\n")  # which is past the job's timeout
    terminal.expect("<42>")
    terminal.type("c\n")
    terminal.expect("jobs.pause succeeded")
    assert site.values("went on") == [21]

    site.push("pause", 1)
    terminal.expect("(Pdb)")
    terminal.type("\x03")
    assert terminal.pool.wait() == 0
    until(lambda: not site.processes())
    assert len(site.waiting()) == 1
    os.close(terminal.keyboard)
