"""Ways to define a job that would go wrong in a worker: they work, or are refused early."""

import sys

import pytest

import jobpool

DECORATORS = """
    import functools
    from django.db import transaction

    def bare(function):
        return lambda: function()
"""


@pytest.mark.matrix
@pytest.mark.parametrize("decorator", ["transaction.atomic", "bare", "functools.cache"])
def test_a_decorator_above_the_job_is_refused(site, decorator):
    site.app(f"{DECORATORS}\n    @{decorator}\n    @app.job\n    def pay(): pass")
    assert "jobs.pay has a decorator above @app.job" in site.run("--burst", status=None).stderr


def test_decorators_that_a_worker_does_not_skip_are_taken(site):
    site.app(f"""{DECORATORS}
    @(lambda job: job)
    @app.job(name="second")
    @app.job
    @transaction.atomic
    def pay(): pass

    atomically = transaction.atomic(pay)

    class Billing:
        @staticmethod
        @app.job
        def remind(account): pass

        def close(self): pass

    app.job(Billing().close)
    """)
    site.run("--burst")


def test_an_instance_method_is_refused():
    with pytest.raises(TypeError, match=r"Order\.ship is a method.*takes an id"):

        class Order:
            @jobpool.App().job
            def ship(self):
                pass


@pytest.mark.parametrize(
    ("files", "module"),
    [
        ({"shop/__init__.py": ""}, "shop.tasks"),
        ({"pool.yml": "default: 1\nsettings: {app: shop.tasks}"}, "shop.tasks"),
        ({"shop/__init__.py": "", "shop/pool.yml": "default: 1"}, "tasks"),
        ({}, "tasks"),
    ],
)
def test_a_script_names_its_jobs_as_the_pool_does(site, files, module):
    for name, text in files.items():
        site.write(name, text)
    site.write("shop/tasks.py", "import jobpool\n@jobpool.App().job\ndef f(): pass\nf.enqueue()")
    site.run("shop/tasks.py", program=sys.executable)
    assert site.waiting()[0]["class"] == f"{module}.f"


def test_a_job_on_a_second_app_is_refused_unless_the_app_is_named(site):
    site.write("mail.py", "import jobpool\napp = jobpool.App()\n@app.job\ndef send(): pass")
    site.app("import mail")
    refused = site.run("check", "--load", status=None)
    assert refused.returncode and "mail.send is on a second App" in refused.stdout + refused.stderr
    site.run("--burst", "--app", "jobs:app")


def test_an_annotation_may_exist_only_for_type_checkers(site):
    quote = "" if sys.version_info >= (3, 14) else '"'
    site.app(f"""
        import typing, uuid
        if typing.TYPE_CHECKING:
            from shop import Basket

        @app.job
        def buy(basket: {quote}Basket | None{quote}, id: uuid.UUID, size: {quote}Size{quote}):
            record("buy", [basket, type(id).__name__, size.name])

        Size = __import__("enum").Enum("Size", "S")
    """)
    site.python("jobs.buy.enqueue([1], jobs.uuid.uuid4(), jobs.Size.S)")
    site.run("--burst")
    assert site.values("buy") == [[[1], "UUID", "S"]]
