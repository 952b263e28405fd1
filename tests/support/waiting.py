import time

import psutil


def until(condition, timeout=30):
    """Return the first true value of `condition()`. The timeout only bounds a failing test."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still {value!r} after {timeout} s")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.05)
    return value


def holds_for(seconds, condition):
    """For the few things that can only be shown by their not happening."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition()
        time.sleep(0.02)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
