"""A small shop's jobs, for `make demo-web`. They only pretend to work, and some to fail."""

import json
import random
import time

import jobpool

app = jobpool.App(keep_result=300)
partner = jobpool.Limit("partner-api", rate="1/s", running=2, per="tenant")


class CardDeclined(Exception):
    pass


def work(seconds: float) -> None:
    time.sleep(seconds * random.uniform(0.5, 1.5))


def ask_bank(order: int, cents: int) -> None:
    work(0.3)
    if order % 37 == 0:
        raise CardDeclined(f"the bank declined {cents / 100:.2f} EUR for order {order}")


@app.job(name="mail.send_receipt", queue="mail", retries=3, backoff=[20])
def send_receipt(to: str, order: int) -> None:
    work(0.15)
    if random.random() < 0.02:
        raise ConnectionResetError("the mail server hung up")


@app.job(name="mail.newsletter", queue="newsletter")
def newsletter(to: str, issue: str) -> None:
    work(0.05)


@app.job(name="billing.charge", queue="billing", retries=1, backoff=[2])
def charge(order: int, cents: int, card_token: str) -> None:
    ask_bank(order, cents)


@app.job(name="webhooks.deliver", limit=partner)
def deliver(tenant: str, event: dict) -> None:
    work(0.2)
    json.loads("<html>502</html>" if random.random() < 0.02 else "{}")


@app.job(name="images.resize", queue="images")
def resize(path: str, width: int) -> None:
    work(0.5)


@app.job(name="images.publish_album", queue="images")
def publish_album(album: int) -> None:
    work(0.1)


@app.job(name="reports.export", queue="reports")
def export(table: str) -> None:
    job = jobpool.current_job()
    for page in range(job.cursor or 0, 40):
        work(1)
        job.progress((page + 1) / 40)
        job.checkpoint(page + 1)


@app.cron("* * * * *", name="stock.sync")
def sync_stock() -> None:
    work(2)


@app.cron("0 3 * * *", tz="Europe/Berlin", name="reports.nightly", queue="reports")
def nightly() -> None:
    work(5)
