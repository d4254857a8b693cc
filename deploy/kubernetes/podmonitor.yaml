apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: turnwatch
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: turnwatch
  jobLabel: app.kubernetes.io/name  # so that the rules find job="turnwatch"
  podMetricsEndpoints:
    - port: turnwatch
      interval: 15s
