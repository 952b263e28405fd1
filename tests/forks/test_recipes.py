"""The recipes for web frameworks, as the manual prints them."""

import re
from pathlib import Path

import pytest

from support import until

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]
MANUAL = (Path(__file__).parents[2] / "docs/recipes.md").read_text()

FASTAPI = """
    import fastapi.testclient, web
    jobs.Base.metadata.create_all(jobs.engine)
    client = fastapi.testclient.TestClient(web.api)
"""
FLASK = """
    with jobs.web.app_context():
        jobs.db.create_all()
    client = jobs.web.test_client()
"""


@pytest.mark.parametrize(
    ("heading", "client", "table"),
    [("FastAPI with SQLAlchemy", FASTAPI, "orders"), ("Flask", FLASK, '"order"')],
    ids=["fastapi", "flask"],
)
def test_a_request_enqueues_a_job_that_updates_its_row(
    site, postgres, libraries, heading, client, table
):
    section = MANUAL.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", section, re.DOTALL):
        site.write(name, code)
    site.env |= {"PYTHONPATH": libraries, "DATABASE_URL": postgres.sqlalchemy_url}
    site.config("default: 2")
    post = f"{client}    print({{client.post('/orders').status_code for _ in range(5)}})"
    shipped = f"select count(*) from {table} where shipped"

    site.start()
    assert site.python(post) == "{202}"
    until(lambda: postgres.query(shipped) == ["5"])
    site.run("swap")
    assert site.python(post) == "{202}"
    until(lambda: postgres.query(shipped) == ["10"])
    assert "Traceback" not in site.log()
