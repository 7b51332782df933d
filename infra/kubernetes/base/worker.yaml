# What the two deployments share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: each
spec:
  progressDeadlineSeconds: 1800 # A new pod downloads and converts the models.
  template:
    spec:
      automountServiceAccountToken: false
      # A Service named memrouter-http would otherwise set MEMROUTER_HTTP_PORT.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: memrouter:0.1.0
          # Variables beat the file, so these hold when an overlay replaces it.
          env:
            - name: MEMROUTER_CONFIG
              value: /etc/memrouter/memrouter.toml
            - name: MEMROUTER_REQUIRE_TENANT
              value: "true"
            - name: MEMROUTER_MONITOR_HOST
              value: 0.0.0.0
            - name: MEMROUTER_QDRANT_API_KEY
              valueFrom:
                secretKeyRef: {name: memrouter, key: qdrant-api-key, optional: true}
            - name: MEMROUTER_KAFKA__SASL_PASSWORD
              valueFrom:
                secretKeyRef: {name: memrouter, key: kafka-password, optional: true}
            # torch would start a thread for each of the node's cores, whatever the limit.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          ports:
            - name: monitor
              containerPort: 9464
          startupProbe:
            httpGet: &alive {path: /healthz, port: monitor}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: *alive
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 2Gi}
            # The models take as many threads as the CPU limit allows.
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/memrouter, readOnly: true}
            - {name: models, mountPath: /home/memrouter/.cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap:
            name: memrouter
        - name: models
          emptyDir: {}
        - name: tmp
          emptyDir: {}
