"""Counts, environments and YAML as people write it."""

import subprocess
import sys

import pytest

from jobpool.config import ConfigError, Count, load, parse_counts

CLEAN = 'thé: 1\n"high,low": 2\nlive:\n  "high,low": 3..5\n'


def counts(config):
    return {name: str(count) for name, count in config.counts.items()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n\n"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace(": ", " :  "),
        CLEAN.replace('  "high,low"', "  high , low,"),
        CLEAN.replace("3..5", "'3 .. 5' # busy"),
        CLEAN.rstrip(),
        f"%YAML 1.1\n---\n{CLEAN}...\n",
        f"---\n{CLEAN}---\n",
        '{"thé": 1, "high,low": 2, "live": {"high,low": "3..5"}}',
    ],
)
def test_every_spelling_gives_the_clean_result(loaded, content):
    assert counts(loaded(content, "live")) == {"thé": "1", "high,low": "3..5"}


@pytest.mark.parametrize(
    ("text", "environment", "expected"),
    [
        (CLEAN, None, {"thé": "1", "high,low": "2"}),
        (CLEAN, "elsewhere", {"thé": "1", "high,low": "2"}),
        (
            "yes: 1\n~: 2\n010: 010\n1.0: 0",
            None,
            {"yes": "1", "~": "2", "010": "10", "1.0": "0"},
        ),
        ("settings: 2\na:b: 1", None, {"settings": "2", "a:b": "1"}),
        ("a: 1\ntest:\nsettings:\nedge:", "edge", {"a": "1"}),
        ("x: {size: big, y: !odd '${NOT_SET}'}\na: 1", None, {"a": "1"}),
        ("a: ${NOT_SET}\nlive: {a: 2, notes: {by: ops}}", "live", {"a": "2"}),
        ("x: &x {'a, b': 1, c: 1}\nlive: {'a,b': 2, <<: *x}", "live", {"a,b": "2", "c": "1"}),
        ("x: &x {a: 1}\ny: &y {a: 2, b: 2}\n<<: [*x, *y]", None, {"a": "1", "b": "2"}),
        ("x-settings: &s {nice: 1}\nsettings: *s\na: 1", None, {"a": "1"}),
        ("a: 1\nproduction: {a: 2}\nprod: {}", "prod", {"a": "1"}),
        ("a: 1\nproduction_eu: {a: 2}", "production_us", {"a": "1"}),
        ("a: 1\nstaging1: {a: 2}", "staging2", {"a": "1"}),
        ("a: 1\nstaging: <%= counts.to_json %>", "production", {"a": "1"}),
    ],
)
def test_counts(loaded, text, environment, expected):
    assert counts(loaded(text, environment)) == expected


@pytest.mark.parametrize(
    ("text", "line", "fix"),
    [
        ("a: 1\nb: -2", 2, "whole number"),
        ("a: 1\nb: 2.5", 2, "whole number"),
        ("a: 1\nb: true", 2, "whole number"),
        ("a: 1\nb:", 2, "count is missing"),
        ("a: 1\nlive:\n  test:", 3, "count is missing"),
        ("a: 4..1", 1, "1..4"),
        ("a: 1001", 1, "at most 1000"),
        ("a: 900\nb: 1..1000\nc: 101", 2, "at most 2000"),
        ("a: [1]", 1, "single value"),
        ("a,b: 1\nc: 1\na, b: 2", 3, "first at pool.yml, line 1"),
        ("live: {a: 1}\nlive: {b: 1}", 2, "twice"),
        ("a: 1\na: {b: 1}", 2, "twice"),
        ("a: 1\n${NOT_SET:-a}: 1", 2, "twice"),
        ("a: 1\nb: ${NOT_SET}", 2, "${NOT_SET:-default}"),
        ("a: ${A:-${B}}", 1, "not nested"),
        ("a: ${A-1}", 1, "${NAME:-default}"),
        ("a: 1\nlive: {a: ${A}}", 2, "quotes around a ${"),
        ("a: <%= 1 %>", 1, "ERB"),
        ("a: 1\n<% if x %>\nb: 1\n<% end %>", 2, "ERB"),
        ("live:\n\ta: 1", 2, "not tabs"),
        ("a: 1\n*: 1", 2, "quotes"),
        ("a: 1\n*_mail: 1", 2, "quotes"),
        ("a: 1\n[ab]_mail: 1", 2, "quotes"),
        ("a: 1\n!b c: 1", 2, "quotes"),
        ("a:1", 1, "space after"),
        ("a:1\nb: 2", 1, "space after"),
        ("a: 1\nb:2\nc: 3", 2, "space after"),
        ('a: 1\n"b: 2\nc: 3\n', 2, "quotes"),
        ("live:\n    a: 1\n  b: 1", 3, "indentation"),
        ("live:\n\xa0\xa0a: 1", 2, "invisible"),
        ("a: 1\n\u201cb,c\u201d: 1", 2, "straight quotes"),
        ("a:\xa01\nb: 2", 1, "non-breaking space"),
        ("```yaml\na: 1\n```", 1, "Markdown"),
        ("- a: 1", 1, "name: value"),
        ("a: 1\n---\nb: 1", 3, "second YAML document"),
        (b"a: 1\nth\xe9: 1\n", 2, "UTF-8"),
        (b"a: 1\n\0\0\0", 2, "UTF-8"),
        ("a: 1\nSettings: {nice: 1}", 2, "'settings'"),
        ("live:\n  setting: {nice: 1}", 2, "'settings'"),
        ("a: 1\nlives: {a: 2}", 2, "did you mean 'lives'"),
        ("a: 1\nlive_europe: {a: 2}", 2, "did you mean 'live_europe'"),
        ("a: 1\napp: shop.jobs", 2, "under `settings:`"),
        ("x: &x {y: *x}", 1, "no &anchor"),
    ],
)
def test_an_error_gives_file_line_and_fix(refused, text, line, fix):
    message = refused(text, "live")
    assert message.startswith(f"pool.yml, line {line}: ")
    assert fix in message


def aliases(first, width, levels):
    lines = (f"k{n + 1}: &k{n + 1} [{f'*k{n},' * width}]\n" for n in range(levels))
    return f"k0: &k0 {first}\n" + "".join(lines)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * 300_000, "256 KiB"),
        ("a: " + "[" * 100_000, "20 levels"),
        (aliases("x", width=1, levels=30), "20 levels"),
        (aliases("x", width=10, levels=15), "20,000 values"),
        (aliases("x" * 100_000, width=11, levels=1), "1,000,000 characters"),
    ],
    ids=range(5),
)
def test_limits(refused, text, limit):
    assert limit in refused(text)


def test_a_variable_is_text_not_yaml(loaded, monkeypatch):
    monkeypatch.setenv("ODD", "a: #'${B}")
    monkeypatch.setenv("EMPTY", "")
    config = loaded("${ODD}: ${EMPTY:-3}\nsettings:\n  namespace: $${ODD}$x # ${NOT_SET}")
    assert counts(config) == {"a: #'${B}": "3"}
    assert config.settings.namespace == "${ODD}$x"


def test_no_workers(loaded, refused):
    with pytest.raises(ConfigError, match=r"looked for pool\.yml and config/pool\.yml"):
        load().require_workers()
    assert "(east, west)" in refused("east: {a: 1}\nwest: {a: 1}\nsettings: {nice: 1}")
    assert "yields no worker" in refused("# nothing yet")
    loaded("a: 0").require_workers()


def test_which_file_is_read(tmp_path, monkeypatch):
    (tmp_path / "config").mkdir()
    assert load().path is None
    for name in ("config/pool.yml", "pool.yml"):
        (tmp_path / name).write_text("a: 1")
        assert load().path == tmp_path / name
    monkeypatch.setenv("JOBPOOL_CONFIG", "gone.yml")
    with pytest.raises(ConfigError, match=r"gone\.yml: cannot read"):
        load()
    assert load("config/pool.yml").path == tmp_path / "config/pool.yml"


def test_which_environment_is_chosen(monkeypatch):
    assert load().environment is None
    for variable in ("RESQUE_ENV", "RAILS_ENV", "RACK_ENV", "JOBPOOL_ENV"):
        monkeypatch.setenv(variable, variable.lower())
        assert load().environment == variable.lower()
    assert load(environment="flag").environment == "flag"


def test_a_loaders_counts():
    given = {"a, b": 2, "c": "1..4", "d": Count(0, 3)}
    assert parse_counts(given) == {"a,b": Count(2, 2), "c": Count(1, 4), "d": Count(0, 3)}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (None, "mapping"),
        ({b"a": 1}, "not bytes"),
        ({"a": True}, "not a count"),
        ({"a": None}, "not a count"),
        ({"a,b": 1, "a, b": 1}, "twice"),
        ({"a": 1000, "b": 1000, "c": 1}, "at most 2000"),
    ],
)
def test_a_loaders_bad_counts(given, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_counts(given)


def test_yaml_is_imported_only_to_read_a_file():
    code = "import sys, jobpool.config as c; c.load(); print({'yaml', 'difflib'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("a: 1\nmax_jobs: 100", "max_jobs"),
        ("settings:\ntimeout: 30\na: 1", "timeout"),
        ("a: 1\ngroups:\n  a: {timeout: 30}", "groups"),
    ],
)
def test_a_setting_outside_its_block_is_no_count(refused, text, name):
    assert f"line 2: {name} is a setting, so indent it" in refused(text)


def test_a_queue_may_share_its_name_with_a_one_word_setting(loaded):
    assert list(loaded("order: 2\nhttp: 1").counts) == ["order", "http"]


def test_a_url_given_as_the_file_keeps_its_password_hidden():
    with pytest.raises(ConfigError, match=r"redis://:\*\*\*@host: cannot read"):
        load("redis://:secret@host")
