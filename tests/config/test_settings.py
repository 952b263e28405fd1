import pytest

from jobpool.config import ConfigError, GroupSettings, Settings, default_redis, find_redis, redact


def with_setting(line):
    return f"a: 1\nsettings:\n  {line}\n"


def test_defaults(loaded):
    config = loaded("a: 1")
    assert config.settings == Settings(("jobs",), None, None, None, None, None, 30, 120, None)
    assert config.group("any") == GroupSettings(
        "native", {}, None, 25, None, None, None, 1, "strict", 0
    )


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("app", "shop.jobs:app", ("shop.jobs:app",)),
        ("app", "[a, b.c]", ("a", "b.c")),
        ("redis", "embedded:var/queue", "embedded:var/queue"),
        ("redis", "rediss://u:p@ss@[::1]:1/2?x=y", "rediss://u:p@ss@[::1]:1/2?x=y"),
        ("redis", "unix://:p@/run/r.sock?db=1", "unix://:p@/run/r.sock?db=1"),
        ("redis", "redis+sentinel://a:1,b:2/main/3", "redis+sentinel://a:1,b:2/main/3"),
        ("namespace", "007", "007"),
        ("http", "9394", ("127.0.0.1", 9394)),
        ("http", "0.0.0.0:80", ("0.0.0.0", 80)),
        ("http", "'[::1]:80'", ("::1", 80)),
        ("http", "off", None),
        ("keep_failed", "2 Weeks", 14 * 86400),
        ("timeout", "1h30m", 5400),
        ("timeout", "0.5", 0.5),
        ("timeout", "250ms", 0.25),
        ("timeout", "null", None),
        ("shutdown_timeout", "0", 0),
        ("max_memory", "800MB", 800 * 2**20),
        ("max_memory", "1.5 GiB", 3 * 2**29),
        ("max_jobs", "010", 10),
        ("fork_per_job", "Yes", True),
        ("engine", "shop.workers:run", "shop.workers:run"),
        ("order", "fair", "fair"),
        ("nice", "-5", -5),
    ],
)
def test_values(loaded, name, text, value):
    config = loaded(with_setting(f"{name}: {text}"))
    assert (vars(config.settings) | vars(config.group("a")))[name] == value


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("app: jobs.py", "as it is imported"),
        ("app: []", "missing"),
        ("redis:", "starts with"),
        ("redis: cache:6380", "starts with"),
        ("redis: redis://cache/one", "malformed"),
        ("redis: redis://cache:port", "malformed"),
        ("redis: redis://:12/34@cache", "percent-encode"),
        ("redis: unix://run/r.sock", "unix:///path"),
        ("redis: redis+sentinel://a:1", "/service"),
        ("namespace:", "missing"),
        ("http: 70000", "host:port"),
        ("recover_after: 500ms", "from 1s"),
        ("boot_timeout: none", "30s"),
        ("keep_failed: 1M", "7d"),
        ("timeout: 1:30", "1h30m"),
        ("timeout: 1,5h", "1h30m"),
        ("timeout: 0", "from 0.001s"),
        ("timeout: .inf", "30s"),
        ("max_memory: 800", "its unit"),
        ("max_jobs: 0", "from 1"),
        ("concurrency: 1001", "to 1000"),
        ("{concurrency: 2, groups: {a: {fork_per_job: on}}}", "cannot be combined"),
        ("engine: huey", "module:function"),
        ("fork_per_job: maybe", "true or false"),
        ("order: random", "strict or fair"),
        ("max-memory: 1GB", "did you mean max_memory?"),
        ("zzz: 1", "recover_after"),
        ("rq: fast", "name: value"),
        ("groups: {a: {timeuot: 1}}", "did you mean timeout?"),
        ("groups: {a: {redis: embedded}}", "whole pool"),
        ("groups: {A: {nice: 1}}", "did you mean 'a'?"),
    ],
)
def test_bad_values(refused, line, fix):
    message = refused(with_setting(line))
    assert message.startswith("pool.yml, line 3: ")
    assert fix in message


LAYERED = """
a, b: 1
settings:
  nice: 1
  max_jobs: 1
  timeout: 1
  rq: {serializer: json, result_ttl: 010, exception_handlers: [a.x, "${NOT_SET:-a.y}"]}
  groups:
    a ,b: {max_jobs: 3, timeout: 3, rq: {serializer: pickle}}
    invented: {order: fair}
live:
  settings:
    nice: 2
    max_jobs: 2
    groups:
      a,b: {timeout: off}
"""


def test_layers_of_the_file(loaded):
    config = loaded(LAYERED, "live")
    rq = {"serializer": "json", "result_ttl": 10, "exception_handlers": ("a.x", "a.y")}
    assert config.group("other") == GroupSettings(nice=2, max_jobs=2, timeout=1, rq=rq)
    assert config.group("a,b") == GroupSettings(
        nice=2, max_jobs=3, timeout=None, rq=rq | {"serializer": "pickle"}
    )
    assert config.group("invented").order == "fair"


def test_a_flag_beats_a_variable_which_beats_the_file(loaded, refused, monkeypatch):
    monkeypatch.setenv("JOBPOOL_MAX_JOBS", "")
    assert loaded(LAYERED).group("a,b").max_jobs == 3
    monkeypatch.setenv("JOBPOOL_MAX_JOBS", "4")
    assert loaded(LAYERED, max_jobs=None).group("a,b").max_jobs == 4
    assert loaded(LAYERED, max_jobs="5").group("a,b").max_jobs == 5
    assert loaded(with_setting("redis: ${NOT_SET}"), redis="embedded").settings.redis == "embedded"
    assert refused("a: 1", run_dir="").startswith("--run-dir: ")
    monkeypatch.setenv("JOBPOOL_NICE", "very")
    assert refused("a: 1").startswith("JOBPOOL_NICE: ")


def test_settings_for_a_group_must_name_its_whole_list(loaded, refused):
    text = "high,low: 1\nsettings: {groups: {high: {nice: 1}}}"
    assert "did you mean 'high,low'" in refused(text)
    assert loaded(text + "\nlive: {high: 1}").group("high").nice == 1


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("{timeout: 5, recover_after: 5, groups: {a: {engine: rq}}}", []),
        ("{engine: rq}", []),
        ("{app: x, http: 80, namespace: n}", ["app", "namespace", "http"]),
        ("{redis: embedded, run_dir: run}", ["redis", "run_dir"]),
        ("{groups: {a: {engine: django-rq}}}", ["engine"]),
        ("{groups: {b: {engine: rq, rq: {serializer: json}}}}", ["rq"]),
    ],
)
def test_needs_swap(loaded, new, expected):
    running = loaded("a: 1\nb: 1\nsettings: {groups: {b: {engine: rq}}}")
    assert running.needs_swap(loaded(f"a: 2\nb: 1\nsettings: {new}")) == expected


def test_a_producer_reads_only_its_store(tmp_path, monkeypatch):
    assert find_redis() == (None, None)
    (tmp_path / "pool.yml").write_text(
        "a: ${NOT_SET}\na: -1\nsetings: {nice: 1}\n"
        "settings: {redis: 'redis://top', namespace: shop, timeout: soon, zzz: 1}\n"
        "live: {settings: {redis: 'redis://live'}}\nstaging: {a: 1}\nstaging: {a: 2}"
    )
    assert find_redis() == ("redis://top", "shop")
    monkeypatch.setenv("JOBPOOL_ENV", "live")
    monkeypatch.setenv("JOBPOOL_NAMESPACE", "other")
    assert find_redis() == ("redis://live", "other")


@pytest.mark.parametrize(
    "text",
    [
        "settings: {redis: '${NOT_SET}'}",
        "settings: {namspace: shop}",
        "setings: {namespace: shop}",
        "lives: {settings: {namespace: shop}}",
    ],
)
def test_a_producer_never_guesses_its_store(tmp_path, monkeypatch, text):
    monkeypatch.setenv("JOBPOOL_ENV", "live")
    (tmp_path / "pool.yml").write_text(text)
    with pytest.raises(ConfigError, match="line 1"):
        find_redis()


def test_redis_url_is_only_a_default(loaded, monkeypatch):
    assert default_redis() == "redis://localhost:6379/0"
    monkeypatch.setenv("REDIS_URL", "redis://cache")
    assert default_redis() == "redis://cache"
    assert loaded("a: 1").settings.redis is None


@pytest.mark.parametrize(
    "text",
    [
        with_setting("redis: reddis://:hunter2@cache"),
        with_setting("redis: redis:/:hunter2@cache"),
        with_setting("redis: 'redis://:hunter2@cache"),
        with_setting(f"http: redis://:hunter2{'x' * 100}@cache"),
        "redis: redis://:hunter2@cache",
        "a: redis://:hunter2@cache",
    ],
)
def test_no_error_shows_a_password(refused, text):
    assert "hunter2" not in refused(text)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at redis://bob:p@s/s#?:@h:1/0, twice", "at redis://bob:***@h:1/0, twice"),
        ("redis://bob@corp:pw@h", "redis://bob@corp:***@h"),
        ("redis://:two words@h is down", "redis://:***@h is down"),
        ("redis://:a@h differs from redis://:b@i", "redis://:***@h differs from redis://:***@i"),
        ("redis://secret@h:1", "redis://***@h:1"),
        ("unix:///s?db=1&password=a@b&x=1", "unix:///s?db=1&password=***&x=1"),
        ("rediss://h?ssl_password=a", "rediss://h?ssl_password=***"),
        ("redis://h:1/0 refused a@example.org", "redis://h:1/0 refused a@example.org"),
        ("https://example.org/@bob", "https://example.org/@bob"),
    ],
)
def test_redact(text, shown):
    assert redact(text) == shown
    assert redact(shown) == shown


@pytest.mark.parametrize("unit", ["://a:", "://", "://a: ", "?pass", "a"])
def test_redact_gets_through_long_text(unit):
    text = "x://" + unit * (200_000 // len(unit))
    assert redact(text) == text
