# Queue list: number of workers. A worker takes from the first of its queues that has a job.
signup: 1                           # one worker kept free for jobs that people wait for
"signup,mail_*,reports": 2          # the others help with those first; globs are allowed
thumbnails: ${THUMBNAILERS:-1..3}   # a range grows while jobs wait; variables have defaults

# `jobpool -E production` lays this over the lines above.
production:
  "signup,mail_*,reports": 16
  settings:
    redis: ${REDIS_URL}
    http: 9394                      # /metrics and /health, on loopback

settings:
  app: jobs                         # the module with your @app.job functions
  redis: embedded                   # a private server that keeps its data in .jobpool/
  timeout: 10m
  groups:
    thumbnails: {max_memory: 500MB, nice: 5}
