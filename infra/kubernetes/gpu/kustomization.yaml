# The base, with one GPU for each worker.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base

patches:
  - target:
      kind: Deployment
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: each
      spec:
        # An old pod goes first, since a new one may need its GPU.
        strategy:
          rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                env:
                  - name: MEMROUTER_DEVICE
                    value: cuda
                resources:
                  requests: {memory: 4Gi}
                  limits: {memory: 8Gi, nvidia.com/gpu: 1}
