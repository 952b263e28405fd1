"""What a user's type checker sees."""

import re
import subprocess
import sys

CODE = """
from datetime import timedelta
from decimal import Decimal
from typing import assert_type
from uuid import UUID, uuid4

import jobpool

app = jobpool.App()

@app.job(queue="mail", timeout=timedelta(minutes=1))
def send(to: str, *, urgent: bool = False) -> str: return to

@app.job
async def fetch(page: int) -> list[int]: return [page]

@app.cron("0 3 * * *", tz="UTC", retries=2)
async def nightly() -> int: return 1

@app.job(retries=2, retry_on=(OSError, KeyError), backoff=[1, timedelta(minutes=1)])
def bill(account: UUID) -> Decimal:
    assert_type(jobpool.current_job().attempt, int)
    assert_type(jobpool.current_job(None), jobpool.RunningJob | None)
    return Decimal(1)

async def use() -> None:
    assert_type(send("a"), str)
    assert_type(send.enqueue("a", urgent=True).result(), str)
    assert_type(send.options(delay=1).options(id="x").enqueue("a").result(), str)
    assert_type(await (await send.aenqueue("a")).aresult(), str)
    assert_type(await fetch(1), list[int])
    assert_type(fetch.enqueue(1).result(), list[int])
    assert_type(fetch.handle("run").result(), list[int])
    assert_type(nightly.enqueue().result(), int)
    assert_type(bill.enqueue(uuid4()).result(), Decimal)
    assert_type(bill.enqueue_on_commit(uuid4()).result(), Decimal)
    assert_type(bill.options(using="other").enqueue_on_commit(uuid4()).result(), Decimal)
    bill.enqueue("text")  # wrong
    bill.enqueue_on_commit("text")  # wrong
    bill.options(headers={"a": 1}).enqueue_on_commit()  # wrong
    send.enqueue(1)  # wrong
    send.enqueue("a", urgnt=True)  # wrong
    send.options(delay=1).enqueue()  # wrong
    send.options(dely=1)  # wrong
    await fetch.aenqueue("1")  # wrong
    nightly.enqueue(1)  # wrong

app.job(retries=1, retry_on=OSError, backoff=lambda attempt: attempt * 2)
app.job(retry_on=OSError())  # wrong
app.job(backoff=10)  # wrong
app.job(retries="3")  # wrong
app.cron("* * * * *", retries="3")  # wrong
app.cron("* * * * *", qeue="low")  # wrong
"""


def test_mypy_sees_a_jobs_own_signature_and_result(tmp_path):
    (tmp_path / "user.py").write_text(CODE)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = {int(line) for line in re.findall(r"^user\.py:(\d+): error", report, re.MULTILINE)}
    wrong = {number for number, line in enumerate(CODE.split("\n"), 1) if "# wrong" in line}
    assert flagged == wrong, report
