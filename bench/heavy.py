"""A stand-in for a large application: big libraries and many small objects."""

import django
import django.contrib.admin
import numpy  # noqa: F401
import pandas  # noqa: F401
import sqlalchemy.orm  # noqa: F401
from django.conf import settings

settings.configure(INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"])
django.setup()

# The list makes the collector track each dict, as it does the objects of a real application.
RECORDS = [{"id": number, "name": f"record {number}", "tags": []} for number in range(300_000)]
