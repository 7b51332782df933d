# Both workers, for a Kafka cluster and a Qdrant server that already run.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: memrouter

resources:
  - namespace.yaml
  - ingest.yaml
  - query.yaml

patches:
  - path: worker.yaml
    target:
      kind: Deployment

# Its name ends in a hash of the file, so a change of settings restarts the workers.
configMapGenerator:
  - name: memrouter
    files:
      - memrouter.toml

labels:
  - pairs:
      app.kubernetes.io/name: memrouter
    includeSelectors: true
