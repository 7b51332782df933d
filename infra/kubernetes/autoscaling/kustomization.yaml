# Scales each deployment on its lag. Needs KEDA, and a Prometheus that scrapes the workers.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - scalers.yaml
