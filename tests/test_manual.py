"""The README and the signals page say what the product does."""

import re
import sys
from pathlib import Path

import pytest

from jobpool.pool.processes import INFO, SIGNALS
from jobpool.queue.keys import Keys
from support import until

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_first_screen_runs(site):
    site.write("jobs.py", blocks("README.md", "python")[0])
    site.config(blocks("README.md", "yaml")[0])
    path = f"{Path(sys.executable).parent}:{site.env['PATH']}"
    done = site.run("-ec", blocks("README.md", "sh")[1], program="sh", env={"PATH": path})
    assert "sent to ada@example.org" in done.stdout
    assert "has taken over" in done.stdout
    until(lambda: not site.processes())


def test_the_loader_example_runs(site):
    site.write("jobs.py", blocks("docs/signals.md", "python")[0] + "app.job(name='x')(print)")
    assert len(site.start().workers()) == 3
    assert site.log().count("serves ['high', 'low']") == 2


def test_the_script_example_runs(site):
    site.config("default: 1")
    site.push("note", 1)
    site.run("-c", blocks("docs/signals.md", "python")[1], program=sys.executable)
    assert site.values("note") == [1]


def test_the_table_of_signals_is_complete():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/signals.md").read_text(), re.MULTILINE)
    assert set(listed) == {"29" if each is INFO else each.name[3:] for each in SIGNALS}


def test_every_key_in_redis_is_described():
    page, keys = (ROOT / "docs/redis.md").read_text(), vars(Keys(""))
    stored = {name.removeprefix("jobpool:") for name in keys.values()} - {"", "nothing"}
    assert [name for name in stored if f"`{name}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
