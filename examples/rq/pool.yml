"high,mail": 3
reports: 1

settings:
  engine: rq
  app: newsletter
  shutdown_timeout: 50s
  rq: {serializer: json}
  groups:
    reports:
      nice: 10
      max_jobs: 100
      shutdown_timeout: 590s
      rq: {result_ttl: 1d}
