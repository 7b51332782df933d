# These read the workers' own lag metric, since each rebuild renames the ingest consumer group.
# More workers do not help while a dependency is down, so the queries then give no value,
# which leaves the number of replicas as it is.
apiVersion: v1
kind: List
items:
  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata:
      name: memrouter-ingest
    spec:
      scaleTargetRef:
        name: memrouter-ingest
      minReplicaCount: 1 # With no worker there is no metric.
      maxReplicaCount: 6 # The number of partitions.
      triggers:
        - type: prometheus
          metadata:
            serverAddress: &prometheus http://prometheus-operated.monitoring.svc:9090
            query: >-
              sum(memrouter_lag_records{namespace="memrouter", topic!~".+[.]questions"})
              unless sum(memrouter_dependency_down{namespace="memrouter"}) > 0
            threshold: "5000"
            ignoreNullValues: "false"
  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata:
      name: memrouter-query
    spec:
      scaleTargetRef:
        name: memrouter-query
      minReplicaCount: 1
      maxReplicaCount: 6
      triggers:
        - type: prometheus
          metadata:
            serverAddress: *prometheus
            query: >-
              sum(memrouter_lag_records{namespace="memrouter", topic=~".+[.]questions"})
              unless sum(memrouter_dependency_down{namespace="memrouter"}) > 0
            threshold: "10"
            ignoreNullValues: "false"
        # Questions that come over HTTP pass no topic, and so cause no lag.
        - type: cpu
          metricType: Utilization
          metadata:
            value: "70"
