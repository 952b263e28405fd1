"""How long the dashboard's pages take when Redis holds very much."""

import html
import re
import subprocess
import urllib.request
from functools import partial
from pathlib import Path
from statistics import median

import redis

from bench import load, work
from bench.contenders.jobpool import Jobpool
from bench.suites import Stats
from bench.suites.wide import backlog
from bench.suites.wide.sizes import sized


def dashboard(size: str) -> Stats:
    count, label = sized(size, 100_000, "Dashboard, {} jobs and failures")
    backlog.fill(redis.Redis.from_url(work.REDIS_URL), count)
    Path("pool.yml").write_text("default: 1")
    command = Jobpool().command("web", "--bind", "127.0.0.1:0")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            seconds = _time_pages(server.stdout.readline().split()[-1])
        finally:
            server.terminate()
    return {(f"{label}: {page}", "ms"): took * 1000 for page, took in seconds.items()}


def _time_pages(link: str) -> dict[str, float]:
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    browser.open(link).close()

    def read(page: str) -> str:
        with browser.open(link.partition("/?")[0] + page) as response:
            return response.read().decode()

    one_job = html.unescape(re.findall(r'href="(/job\?[^"]*)', read("/failures"))[0])
    return {
        name: median(load.timed(partial(read, page)) for _ in range(5))
        for name, page in (backlog.PAGES | {"one failure": one_job}).items()
    }
