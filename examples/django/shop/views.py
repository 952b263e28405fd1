"""Each request is one transaction, by ATOMIC_REQUESTS."""

from datetime import datetime, timedelta
from decimal import Decimal
from uuid import uuid4

from django.http import Http404, JsonResponse
from django.urls import path

from shop import jobs
from shop.models import Customer


def sign_up(request):
    customer = Customer.objects.create(email=request.POST["email"])
    jobs.welcome.enqueue_on_commit(customer.id)
    return JsonResponse({"customer": customer.id})


def book_visit(request, customer):
    """Booking again moves the reminder."""
    visit = datetime.fromisoformat(request.POST["at"])
    day_before = visit - timedelta(days=1)
    reminder = jobs.remind.options(id=f"remind:{customer}", at=day_before, replace=True)
    return JsonResponse({"job": reminder.enqueue_on_commit(customer, visit).id})


def cancel_visit(request, customer):
    reminder = jobs.app.find(f"remind:{customer}")
    return JsonResponse({"cancelled": bool(reminder and reminder.cancel())})


def pay(request, customer):
    card, amount = request.POST["card"], Decimal(request.POST["amount"])
    return JsonResponse({"job": jobs.pay.enqueue(uuid4(), customer, card, amount).id})


def export(request):
    return JsonResponse({"job": jobs.export.enqueue().id})


def show_job(request, id):
    if not (job := jobs.app.find(id)):
        raise Http404
    status = job.status()
    return JsonResponse(
        {
            "state": status.state,
            "progress": status.progress,
            "errors": [failure.error for failure in status.errors],
            "result": job.result() if status.state == "succeeded" else None,
        }
    )


urlpatterns = [
    path("customers", sign_up),
    path("customers/<uuid:customer>/visit", book_visit),
    path("customers/<uuid:customer>/visit/cancel", cancel_visit),
    path("customers/<uuid:customer>/payments", pay),
    path("exports", export),
    path("jobs/<id>", show_job),
]
