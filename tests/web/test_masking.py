import pytest

from jobpool import App
from jobpool.fleet import JobRow
from jobpool.queue.parameters import Parameters
from jobpool.web.arguments import Arguments, Signatures

app = App()
PUBLISHED = {
    "elsewhere": Parameters(("user", "password"), 2),
    "decorated": Parameters(("database", "user", "password"), 3),
    "unlock": Parameters(("pin", "door"), 0),
}


@app.job(name="sign_in")
def sign_in(user, password, *more, **options): ...


def arguments(name="other", args=(), kwargs=None, **more):
    where = {"state": "failed", "engine": "native", "queue": "default"}
    job = JobRow(id="1", run="1", name=name, args=list(args), kwargs=kwargs or {}, **where, **more)
    return Arguments(job, Signatures(app, lambda: PUBLISHED))


@pytest.mark.parametrize(
    "job",
    [
        {"kwargs": {"user": "ada", "password": "hunter2"}},
        {"kwargs": {"user": "ada", "userPwd": ["hunter2"]}},
        {"args": ["ada", {"deep": [{"X-Api-Key": "hunter2"}]}]},
        {"args": ["ada", [["Authorization", "hunter2"]]]},
        {"args": ["ada", '{"client_secret": "hunter2"}']},
        {"args": ["ada", "postgres://shop:hunter2@db/shop"]},
        {"args": ["ada", "https://example.org/hook?api_key=hunter2&page=1"]},
        {"args": ["ada", "sk_live_hunter2"]},
        {"args": ["ada", "Bearer hunter2"]},
        {"args": ["ada", "-----BEGIN RSA PRIVATE KEY-----\nhunter2"]},
        {"name": "sign_in", "args": ["ada", "hunter2"]},
        {"name": "elsewhere", "args": ["ada", "hunter2"]},
        {"name": "elsewhere", "args": ["ada"], "kwargs": {"password": "hunter2"}},
        {"name": "elsewhere", "description": "elsewhere('ada', password='hunter2')"},
        {"name": "elsewhere", "description": "('ada',) {'password': 'hunter2'}"},
        {"description": "shop.login('ada', password='hunter2')"},
        {"description": "shop.login('ada', password='it\\'s, (not) hunter2')"},
        {"description": "shop.login('ada', token=b'hunter2...)"},
        {"description": "('ada',) {'credentials': {'user': 'x', 'key': 'hunter2'}}"},
        {"name": "sign_in", "description": "sign_in('ada', 'hunter2')"},
        {"name": "sign_in", "description": f"sign_in(['ada{'a' * 70}..., 'hunter2')"},
        {"name": "sign_in", "description": "('ada, (b)', 'hunter2') {}"},
    ],
)
def test_a_secret_is_neither_shown_nor_found_and_the_rest_is(job):
    shown = arguments(**job)
    for text in (shown.in_short, shown.in_full, f"{shown.listed} {shown.in_full}"):
        assert "ada" in text and "***" in text and "hunter" not in text
    assert shown.is_found_by("ADA")
    assert not shown.is_found_by("hunter")


@pytest.mark.parametrize(
    "job",
    [
        {"kwargs": {"password": "hunter2"}},
        {"name": "sign_in", "args": ["ada", "hunter2"]},
        {"name": "sign_in", "description": "sign_in('ada', 'hunter2')"},
        {"description": "login(password='hunter2')"},
    ],
)
def test_an_error_does_not_quote_a_secret(job):
    shown = arguments(**job, error="cannot use 'hunter2' here")
    assert shown.hide_in("cannot use 'hunter2' here") == "cannot use '***' here"
    assert not shown.is_found_by("hunter")


@pytest.mark.parametrize(
    "call", [{"args": ["ada", "hunter2"]}, {"description": "decorated('ada', 'hunter2')"}]
)
def test_a_secret_is_hidden_although_a_decorator_shifts_the_positions(call):
    shown = arguments("decorated", **call)
    assert "hunter" not in f"{shown.in_full} {shown.listed} {shown.hide_in('not hunter2')}"


def test_only_the_secrets_own_place_in_a_description_is_masked():
    assert arguments("unlock", description="unlock()").in_full == "unlock()"
    assert arguments("unlock", description="unlock(1, 101)").in_full == "unlock(***, 101)"


def test_what_only_resembles_a_secret_is_shown():
    plain = {"author": "Ada", "max_tokens": 9, "shipping": "Basic subscriptions", "key": "a/b.png"}
    assert "***" not in arguments(kwargs=plain).in_full
    assert arguments().hide_in("TokenError: it has expired") == "TokenError: it has expired"


def test_huge_and_deep_arguments_are_cut_short():
    deep = []
    for _ in range(900):
        deep = [deep]
    for value in (deep, "x" * 10**7, list(range(10**6))):
        shown = arguments(args=[value])
        assert "…" in shown.in_short and len(shown.in_short) <= 301
        assert len(shown.listed[0][1]) <= 30_001
