apiVersion: apps/v1
kind: Deployment
metadata:
  name: memrouter-query
spec:
  selector:
    matchLabels: &role
      app.kubernetes.io/component: query
  template:
    metadata:
      labels: *role
    spec:
      containers:
        - name: worker
          args: [serve, --only, query]
          env:
            - name: MEMROUTER_HTTP_HOST
              value: 0.0.0.0
            - name: MEMROUTER_API_KEYS
              valueFrom:
                secretKeyRef: {name: memrouter, key: api-keys}
            - name: MEMROUTER_READER_API_KEY
              valueFrom:
                secretKeyRef: {name: memrouter, key: reader-api-key, optional: true}
          ports:
            - name: http
              containerPort: 8080
          lifecycle:
            # Lets the Service stop sending requests before the API stops taking them.
            preStop:
              exec:
                command: [sleep, "5"]
---
apiVersion: v1
kind: Service
metadata:
  name: memrouter
spec:
  selector:
    app.kubernetes.io/component: query
  ports:
    - name: http
      port: 8080
      targetPort: http
