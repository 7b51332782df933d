# Keeps the models on one volume, so that a new pod downloads nothing.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - claim.yaml

patches:
  - target:
      kind: Deployment
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: each
      spec:
        template:
          spec:
            volumes:
              - name: models
                emptyDir: null
                persistentVolumeClaim:
                  claimName: memrouter-models
