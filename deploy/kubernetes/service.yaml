apiVersion: v1
kind: Service
metadata:
  name: monitor
spec:
  # No pod is ready while a project's watermark lags. Metrics and the console are needed then, and
  # an OTLP project can catch up only if its spans arrive.
  publishNotReadyAddresses: true
  ports:
    - { name: metrics, port: 9464, targetPort: metrics }
    - { name: console, port: 8464, targetPort: console }
    - { name: otlp-http, port: 4318, targetPort: otlp-http }
