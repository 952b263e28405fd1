"arq:queue": 2

settings:
  app: tasks
  engine: engine:run
  concurrency: 10
