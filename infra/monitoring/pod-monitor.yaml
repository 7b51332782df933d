apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: memrouter
spec:
  jobLabel: app.kubernetes.io/name # The alerts expect the job to be named memrouter.
  selector:
    matchLabels:
      app.kubernetes.io/name: memrouter
  podMetricsEndpoints:
    - port: monitor
      interval: 15s
