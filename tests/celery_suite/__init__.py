"""Celery's own integration tests, run against its worker and against a pool."""
