# A Ray cluster with GPU workers, for the KubeRay operator. docs/clusters.md says what to create first.
# slideops runs in the head, which alone mounts the study and the lab. Workers get their work through S3.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: slideops
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"
    template:
      spec:
        automountServiceAccountToken: false
        securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
        containers:
          - name: ray-head
            image: &image registry.example/slideops:0.2.0 # infra/Dockerfile, pushed to your own registry
            env: &authentication
              - {name: RAY_AUTH_MODE, value: token}
              # Named here, since KubeRay's wait-gcs-ready container copies a worker's env and not its envFrom.
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: slideops, key: RAY_AUTH_TOKEN}}
            envFrom: &secrets
              - secretRef: {name: slideops}
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts:
              - {name: study, mountPath: /study}
              - {name: lab, mountPath: /lab, readOnly: true}
        volumes:
          - name: study
            persistentVolumeClaim: {claimName: slideops-study}
          - name: lab
            persistentVolumeClaim: {claimName: slideops-lab, readOnly: true}
  workerGroupSpecs:
    # Work is divided by the nodes that are up when a run starts, so the group does not scale from zero.
    - groupName: gpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              env: *authentication
              envFrom: *secrets
              resources: # a chunk of 32 slides is on a worker's disk at a time, beside the features that it keeps
                requests: {cpu: "16", memory: 64Gi, ephemeral-storage: 200Gi, nvidia.com/gpu: 1}
                limits: {cpu: "16", memory: 64Gi, ephemeral-storage: 200Gi, nvidia.com/gpu: 1}
