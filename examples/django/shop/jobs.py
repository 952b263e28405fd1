import csv
import io
from datetime import datetime
from decimal import Decimal
from uuid import UUID

from django.core.mail import send_mail
from django.core.paginator import Paginator

import jobpool
from shop import bank
from shop.models import Customer, Payment

app = jobpool.App(keep_result=3600)


@app.job(retries=5)
def welcome(customer: UUID) -> None:
    send_mail("Welcome", "Thanks for joining.", None, [Customer.objects.get(id=customer).email])


@app.job(retries=5)
def remind(customer: UUID, visit: datetime) -> None:
    text = f"See you on {visit:%d %B at %H:%M}."
    send_mail("Your visit", text, None, [Customer.objects.get(id=customer).email])


@app.job(retries=3, retry_on=ConnectionError, backoff=[10, 60, 600])
def pay(payment: UUID, customer: UUID, card: str, amount: Decimal) -> None:
    """A job can run twice, so the bank and the database are both given the payment's id."""
    try:
        bank.charge(card, amount, idempotency_key=str(payment))
    except bank.Declined as refusal:
        raise jobpool.Fail(str(refusal)) from refusal
    Payment.objects.get_or_create(id=payment, customer_id=customer, amount=amount)


@app.job(queue="exports", timeout=600)
def export(page_size: int = 500) -> str:
    text = io.StringIO()
    pages = Paginator(Customer.objects.order_by("email").values_list("email", "id"), page_size)
    for page in pages:
        csv.writer(text).writerows(page)
        jobpool.current_job().progress(page.number / pages.num_pages)
    return text.getvalue()
