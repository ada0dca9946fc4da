apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: monitor
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: monitor
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
