"""The stores whose queues are lists of whole jobs: the native queue's, and Celery's."""
