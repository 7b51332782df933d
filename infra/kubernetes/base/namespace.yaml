apiVersion: v1
kind: Namespace
metadata:
  name: memrouter
  labels:
    pod-security.kubernetes.io/enforce: restricted
