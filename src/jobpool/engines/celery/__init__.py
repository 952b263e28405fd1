"""Celery as an engine: the pool claims its messages, and Celery's own code runs them."""
