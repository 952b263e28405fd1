"""docs/configuration.md says what the code does."""

import re
from pathlib import Path

from jobpool.config import Count, counts, document, queue_list
from jobpool.config.settings import GROUP_SETTINGS, POOL_SETTINGS

PAGE = (Path(__file__).parents[2] / "docs/configuration.md").read_text(encoding="utf-8")


def test_the_tables_of_settings():
    shown = re.findall(r"\| Setting \| Default \| Meaning \|\n.*\n((?:\|.*\n)+)", PAGE)
    assert shown == [
        "".join(f"| `{name}` | {row.default} | {row.meaning} |\n" for name, row in table.items())
        for table in (POOL_SETTINGS, GROUP_SETTINGS)
    ]


def test_the_limits():
    shown = re.findall(r"\| ([\d,]+)", PAGE.partition("## Limits")[2])
    assert [int(number.replace(",", "")) for number in shown] == [
        counts.MAX_GROUP_WORKERS,
        counts.MAX_POOL_WORKERS,
        queue_list.MAX_NAME_BYTES,
        document.MAX_FILE_BYTES // 1024,
        document.MAX_DEPTH,
        document.MAX_VALUES,
        document.MAX_CHARACTERS,
    ]


def test_the_example(loaded):
    config = loaded(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1], "production")
    assert config.counts["signup,high,default,low"] == Count(16, 16)
    assert config.group("reports").timeout == 7200
