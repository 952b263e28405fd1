import json

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_check_prints_what_would_run_without_the_app_or_redis(site):
    site.config('"a, b": 2\nproduction:\n  reports: 1..4')
    site.write("jobs.py", "raise SystemExit('imported')")
    site.server.stop()
    assert site.run("check", "-E", "production").stdout == "     2  a,b\n  1..4  reports\n"
    printed = json.loads(site.run("check", "--json").stdout)
    assert printed == {"groups": {"a,b": {"min": 2, "max": 2}}}


def test_a_bad_config_exits_with_2_and_says_where(site):
    site.config("mail: 1\nsms: many")
    done = site.run("check", "--json", status=2)
    assert done.stdout == ""
    assert "pool.yml, line 2" in done.stderr


def test_names_survive_an_ascii_locale(site):
    (site.path / "pool.yml").write_bytes("café: 1".encode())
    assert site.run("check", env=ASCII).stdout.split()[1] in ("café", "caf\\xe9")
    assert list(json.loads(site.run("check", "--json", env=ASCII).stdout)["groups"]) == ["café"]


def test_load_names_the_queues_that_no_group_serves(site):
    site.config('default: 1\n"mail_*": 1\nparked: 0')
    site.app("""
        print("hello from the app")
        app.job(queue="reports", name="report")(lambda: None)
        app.job(queue="mail_new", name="mail")(lambda: None)
    """)
    for queue in ("default", "mail_bulk", "parked"):
        site.push("note", queue=queue)
    site.redis.rpush("resque:queue:defualt", "{}", "{}")
    unserved = json.loads(site.run("check", "--load", "--json").stdout)["unserved"]
    assert [(queue["name"], queue["waiting"], queue["jobs"]) for queue in unserved] == [
        ("defualt", 2, []),
        ("parked", 1, []),
        ("reports", 0, ["report"]),
    ]
    assert "no group serves defualt (2 waiting)" in site.run("check", "--load").stdout
    assert len(site.waiting()) == 1


def test_load_fails_with_the_cause(site):
    site.server.stop()
    assert "Redis at" in site.run("check", "--load", status=1).stderr
    site.app("import no_such_module")
    assert "no_such_module" in site.run("check", "--load", status=1).stderr


def test_load_asks_a_config_loader_and_leaves_no_embedded_server(site):
    site.config("settings: {redis: embedded}")
    site.app("app.config_loader()(lambda environment: {'default': 5})")
    assert site.run("check", "--load").stdout.startswith("     5  default\n")
    assert not site.processes()


def test_a_file_without_counts_gets_them_from_the_config_loader(site):
    site.config("settings: {timeout: 1m}")
    assert "yields no worker" in site.run("check", status=2).stderr
    site.server.stop()
    site.app("""
        app.before_fork(lambda: 1 / 0)
        app.config_loader()(lambda environment: {environment: "1..5"})
    """)
    printed = json.loads(site.run("check", "--json", "-E", "mail").stdout)
    assert printed == {"groups": {"mail": {"min": 1, "max": 5}}}
    assert "the config loader: a queue list is a str" in site.run("check", status=2).stderr

    site.app("import no_such_module")
    error = site.run("check", status=2).stderr
    assert "yields no worker" in error
    assert "no_such_module" in error


def test_boot_timeout_bounds_the_app_and_its_loader(site):
    site.config("settings: {boot_timeout: 1s}")
    site.app("app.config_loader()(lambda environment: hold('never'))")
    assert "boot_timeout" in site.run("check", "--load", status=1).stderr
