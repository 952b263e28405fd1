"""`make demo-web`: a pool with steady work on a private Redis, and its dashboard, until Ctrl-C."""

import contextlib
import itertools
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from jobpool.queue.history import SPANS, Deploy

HERE = Path(__file__).resolve().parent
JOBPOOL = [sys.executable, "-m", "jobpool"]
PEOPLE = ["ada", "grace", "edsger", "barbara", "alan", "radia", "ken"]


def invent_history(client) -> None:
    """Give the charts a past. This writes keys that are jobpool's own: no app should."""
    now = time.time()
    for ring in SPANS.values():
        periods = {}
        for start in ring.starts(now):
            seconds = min(ring.step, now - start)
            load = 1 + 0.4 * math.sin((start - now) / 13751) + 0.05 * math.sin(start / 400)
            rush = math.exp(-(((now - start - 1400) / 240) ** 2))
            attempts = round(seconds * 6.5 * (load + 0.7 * rush) * random.uniform(0.94, 1.06))
            failures = round(attempts * (random.uniform(0.002, 0.02) + 0.05 * rush))
            waited = attempts * (random.uniform(2.6, 3.4) * load + 5 * rush)
            periods[ring.place(start)] = f"{start} {attempts} {failures} 0 {attempts} {waited}"
        client.call(
            "HSET", client.keys.history + str(ring.step), *itertools.chain(*periods.items())
        )
    for release, age in (("v2.14", 2100), ("v2.13", 50_000), ("v2.12", 400_000)):
        deploy = Deploy(kind="swap", release=release, appname="shop", host="demo", pool="demo")
        entry = b"%d\0%s" % ((now - age) * 1e6, msgspec.json.encode(deploy))
        client.call("RPUSH", client.keys.deploys, entry)


def produce(jobs, order: int) -> None:
    """Half a second of the shop's life."""
    person = f"{random.choice(PEOPLE)}@example.org"
    jobs.charge.enqueue(order, random.randrange(500, 20_000), f"tok_{random.getrandbits(64):x}")
    jobs.send_receipt.enqueue(person, order=order)
    if order % 2:
        event = {"type": "order.paid", "order": order, "signature": "5f1c9a0e77"}
        jobs.deliver.enqueue(random.choice(["acme", "globex", "initech"]), event)
    if order % 10 == 0:
        jobs.newsletter.options(delay=random.randrange(30, 900)).enqueue(person, issue="spring")
    if order % 60 == 0:
        jobs.deliver.enqueue_many(("acme", {"type": "stock.low", "sku": n}) for n in range(12))
    if order % 90 == 0:
        jobs.export.enqueue(random.choice(["orders", "customers", "refunds"]))
    if order % 120 == 0:
        with jobs.app.batch() as batch:
            photos = ((f"albums/{order}/{number}.jpg", 1200) for number in range(80))
            jobs.resize.options(batch=batch).enqueue_many(photos)
            jobs.publish_album.options(after=batch.succeeded).enqueue(order)


def run() -> None:
    import jobs

    invent_history(jobs.app.client())
    print("A shop's pool is at work. The charts' past is made up; the rest is real. Ctrl-C stops.")
    sys.stdout.flush()
    with subprocess.Popen([*JOBPOOL, "web", "--bind", "127.0.0.1:0", *sys.argv[1:]]) as web:
        try:
            for order in itertools.count(39_960):
                produce(jobs, order)
                time.sleep(0.5)
                if web.poll() is not None:
                    break
        finally:
            web.terminate()


def main() -> None:
    # The demo is to touch no Redis but its own, whatever this shell is set up for.
    for name in [name for name in os.environ if name.startswith("JOBPOOL_")]:
        del os.environ[name]
    os.environ |= {"JOBPOOL_ENV": "demo", "JOBPOOL_RELEASE": "v2.15"}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="jobpool-demo-") as folder:
        for name in ("jobs.py", "pool.yml"):
            shutil.copy(HERE / name, folder)
        os.chdir(folder)
        sys.path[0] = folder
        if status := subprocess.call([*JOBPOOL, "--daemon", "--appname", "shop"]):
            sys.exit(status)  # the pool has said why
        try:
            with contextlib.suppress(KeyboardInterrupt):
                run()
        finally:
            subprocess.run([*JOBPOOL, "stop", "--appname", "shop"], check=True)


if __name__ == "__main__":
    main()
