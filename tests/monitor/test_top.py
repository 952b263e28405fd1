import io
import os
import pty
import select
import termios

import msgspec
import pytest
from rich.console import Console

from jobpool.monitor.status import Status
from jobpool.monitor.top import History, screen, share
from support import until


def test_lines_are_shared_between_the_tables():
    assert share(13, [2, 200, 200]) == [2, 5, 6]
    assert share(13, [2, 3, 4]) == [2, 3, 4]
    assert share(-2, [2, 3, 4]) == [0, 0, 0]


def test_200_workers_fit_80_by_24_with_the_longest_job_first(site, status):
    site.start()
    site.hold("gate")
    seen = status()
    name = "[bold]\x1b[2J" + "長" * 80
    seen["workers"] = [
        seen["workers"][0] | {"pid": 1000 + n, "running_for": n, "group": name, "job": name}
        for n in range(200)
    ]
    seen, history = msgspec.convert(seen, Status), History()
    history.add(seen, 0)
    seen.groups[0].jobs["succeeded"] += 3000
    history.add(seen, 2)

    console = Console(file=io.StringIO(), width=80, color_system=None)
    console.print(screen(seen, history, 80, 24))
    lines = console.file.getvalue().splitlines()
    assert len(lines) == 24
    assert lines[2].split()[:3] == ["jobs/s", "1,500", "█"]
    first = next(line for line in lines if "[bold]\\x1b[2J" in line)
    assert first.startswith("1199")
    assert "3m19s" in first
    assert lines[-1] == "q quits; 200 busy; not shown: 189 workers"


@pytest.mark.full
@pytest.mark.parametrize("ending", ["q", "stop"])
def test_top_runs_in_a_terminal_and_gives_it_back(site, ending):
    site.start()
    site.hold("gate")
    keyboard, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    before, shown = termios.tcgetattr(terminal), bytearray()
    top = site.spawn("top", "-n", 0.2, stdin=terminal, stdout=terminal, env={"TERM": "xterm"})

    def read():
        while select.select([keyboard], [], [], 0)[0]:
            shown.extend(os.read(keyboard, 65536))
        return shown

    until(lambda: b"jobs.hold" in read())
    if ending == "q":
        os.write(keyboard, b"q")
    else:
        site.open("gate")
        site.spawn("stop")
    until(lambda: read() and top.process.poll() is not None)
    assert top.wait() == (0 if ending == "q" else 3)
    assert termios.tcgetattr(terminal) == before
    assert b"\x1b[?1049l" in read()  # back from the alternate screen
    os.close(keyboard)
    os.close(terminal)


def test_top_without_a_terminal_points_to_status(site):
    site.start()
    assert "jobpool status" in site.run("top", status=2).stderr
