"""An ordinary RQ app. `python newsletter.py` enqueues an issue for 200 readers."""

import os
import time
from datetime import timedelta

from redis import Redis
from rq import Queue, get_current_job
from rq.serializers import JSONSerializer


def send(reader):
    time.sleep(0.02)
    get_current_job().connection.rpush("newsletter:sent", reader)


def report():
    return get_current_job().connection.llen("newsletter:sent")


if __name__ == "__main__":
    connection = Redis.from_url(os.environ["REDIS_URL"])
    mail, reports = (
        Queue(name, connection=connection, serializer=JSONSerializer)
        for name in ("mail", "reports")
    )
    letters = [mail.enqueue("newsletter.send", f"reader{n}@example.org") for n in range(199)]
    letters.append(mail.enqueue_in(timedelta(seconds=2), "newsletter.send", "late@example.org"))
    print(reports.enqueue("newsletter.report", depends_on=letters).id)
