apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-jobs
spec:
  selector:
    matchLabels: {app: shop-jobs}
  strategy:
    # An old pod stops only once a new one is ready, so a bad release stops nothing.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: shop-jobs}
    spec:
      terminationGracePeriodSeconds: 40  # 15 s above shutdown_timeout
      securityContext: {runAsNonRoot: true, runAsUser: 1000}
      containers:
        - name: jobpool
          image: shop:1
          command: [jobpool, --run-dir, /tmp/pool, --log-format, json]
          env:
            - {name: JOBPOOL_ENV, value: production}
            - {name: JOBPOOL_RELEASE, value: "1"}
            - {name: JOBPOOL_HTTP, value: "0.0.0.0:9394"}
            - name: REDIS_URL
              valueFrom:
                secretKeyRef: {name: shop-redis, key: url}
          ports:
            - {name: http, containerPort: 9394}
          startupProbe:  # twice boot_timeout
            httpGet: {path: "/health?live", port: http}
            periodSeconds: 2
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:  # passes while Redis is away, which a restart would not mend
            httpGet: {path: "/health?live", port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
