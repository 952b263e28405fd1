"""The manual, the help and the shell's completion all follow click's definitions."""

import re
from pathlib import Path

import click
import pytest

from jobpool.cli import main
from jobpool.cli.common import selection_options
from support.site import JOBPOOL

DOCS = Path(__file__).parents[2] / "docs"
SECTIONS = dict(re.findall(r"(?ms)^## (.*?)$(.*?)(?=^## |\Z)", (DOCS / "commands.md").read_text()))


def walk(name, command):
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for each in command.list_commands(context):
            yield from walk(f"{name} {each}", command.get_command(context, each))


def options(command):
    return {tuple(p.opts) for p in command.params if isinstance(p, click.Option)}


def documented(section):
    cells = re.findall(r"(?m)^\| (`-.*?) \|", SECTIONS[section])
    return {tuple(re.findall(r"`(-[\w-]+)", cell)) for cell in cells}


COMMANDS = dict(walk("jobpool", main))
SHARED = options(click.command()(selection_options(lambda: None)))


def test_the_manual_has_every_command_and_no_other():
    assert {name for name in SECTIONS if name.startswith("jobpool")} == set(COMMANDS)
    assert documented("Choosing a pool") == SHARED


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_the_manual_and_has_help(name):
    command = COMMANDS[name]
    assert documented(name) == options(command) - SHARED
    assert command.help
    assert all(param.help for param in command.params if isinstance(param, click.Option))


def test_bash_completes_commands_and_options(site):
    script = """
        eval "$("$0" completion bash)"
        COMP_WORDS=(jobpool sta) COMP_CWORD=1; _jobpool_completion "$0"
        COMP_WORDS=(jobpool health --li) COMP_CWORD=2; _jobpool_completion "$0"
        echo "${COMPREPLY[*]}"
    """
    assert site.run("-c", script, JOBPOOL, program="bash").stdout == "status stacks --live\n"


def test_the_manual_has_every_metric(site, web):
    site.start()
    served = set(re.findall(r"(?m)^# TYPE (\w+)", web.get("/metrics")[1]))
    assert set(re.findall(r"`(jobpool_\w+)`", (DOCS / "monitoring.md").read_text())) == served
