"""SQLite, or the PostgreSQL that libpq's variables (PGHOST, PGUSER, PGDATABASE) lead to."""

import os
from pathlib import Path

import django

HERE = Path(__file__).parent

if "PGDATABASE" in os.environ:
    DATABASE = {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
else:
    DATABASE = {"ENGINE": "django.db.backends.sqlite3", "NAME": HERE / "shop.sqlite3"}

DATABASES = {"default": DATABASE | {"ATOMIC_REQUESTS": True}}
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.views"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
SECRET_KEY = "for this example only"
DEBUG = True

if django.VERSION >= (6, 1):
    MAILERS = {"default": {"BACKEND": "django.core.mail.backends.console.EmailBackend"}}
else:
    EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
