"""An ordinary Celery app. Nothing in this package knows of jobpool."""

import os

from celery import Celery
from celery.schedules import crontab

url = os.environ["REDIS_URL"]
app = Celery("shop", broker=url, backend=url, include=["shop.tasks"])
app.conf.task_routes = {
    "shop.tasks.send_receipt": {"queue": "mail"},
    "shop.tasks.sum_sales": {"queue": "reports"},
}
app.conf.beat_schedule = {
    "stock": {"task": "shop.tasks.check_stock", "schedule": 2},
    "sales": {"task": "shop.tasks.sum_sales", "schedule": crontab(hour=3, minute=0)},
}
