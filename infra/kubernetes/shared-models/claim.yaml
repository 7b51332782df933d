apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: memrouter-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
