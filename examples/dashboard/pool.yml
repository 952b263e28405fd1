"billing,mail,default,newsletter": 4
images: 2
reports: 1
settings:
  redis: embedded
