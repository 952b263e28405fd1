import pytest

URL = "redis://:hunter2@db.invalid/0"


@pytest.mark.parametrize("arguments", [[URL], ["status", URL], ["--spawn-delay", URL]])
def test_a_usage_error_hides_passwords(site, arguments):
    error = site.run(*arguments, status=2).stderr
    assert "redis://:***@db.invalid/0" in error
    assert "hunter2" not in error


def test_an_unknown_command_gets_a_hint(site):
    assert "Did you mean 'status'?" in site.run("stauts", status=2).stderr
    assert "with no command" in site.run("start", status=2).stderr


def test_an_option_for_running_a_pool_is_not_ignored_before_a_command(site):
    assert "--term-immediate" in site.run("--term-immediate", "stop", status=2).stderr
    site.run("-E", "production", "check")


def test_a_command_does_not_wait_for_the_apps_threads(site):
    site.app("""
        import threading
        threading.Thread(target=threading.Event().wait).start()
    """)
    site.run("check", "--load")
    site.run("enqueue", "jobs.note")
