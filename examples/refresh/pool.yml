default: 1
refresh: 2

settings:
  groups:
    refresh: {concurrency: 5}
