apiVersion: apps/v1
kind: Deployment
metadata:
  name: memrouter-ingest
spec:
  selector:
    matchLabels: &role
      app.kubernetes.io/component: ingest
  template:
    metadata:
      labels: *role
    spec:
      containers:
        - name: worker
          args: [serve, --only, ingest]
          env:
            - name: MEMROUTER_HTTP_PORT
              value: "0"
