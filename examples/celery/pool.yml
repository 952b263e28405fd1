"celery,mail": 3
reports: 1..2

settings:
  engine: celery
  app: shop.celery:app
  celery_events: true
  groups:
    reports:
      max_jobs: 100
      timeout: 10m
