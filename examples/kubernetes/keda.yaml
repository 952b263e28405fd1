apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: shop-jobs
spec:
  scaleTargetRef:
    name: shop-jobs
  minReplicaCount: 1  # delayed jobs, retries and cron need a running pool
  maxReplicaCount: 10
  triggers:
    - type: redis
      metadata:
        address: redis.default.svc.cluster.local:6379
        listName: resque:queue:default
        listLength: "100"  # waiting jobs a pod
