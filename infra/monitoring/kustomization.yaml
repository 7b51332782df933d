# Has the Prometheus Operator scrape the workers, and hands the dashboard to Grafana's sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - pod-monitor.yaml

configMapGenerator:
  - name: memrouter-dashboard
    files:
      - memrouter.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
