default: 1
exports: 1  # so that no mail waits behind an export

settings:
  app: shop.jobs
