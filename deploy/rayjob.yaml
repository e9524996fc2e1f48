# The paper's GDPO recipe on four GPUs, for KubeRay 1.6 or later. docs/clusters.md says what to create first.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: earwitness-gdpo
spec:
  entrypoint: >-
    python jobs/adqa_gdpo.py --config adqa_paper
    --train /data/train.jsonl --dev /data/dev.jsonl --out s3://YOUR_BUCKET/gdpo
    --compute.wait_seconds 1200
  backoffLimit: 3 # If the head is lost, a new cluster resumes from --out.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # Only the driver runs here.
      template:
        spec:
          containers:
            - name: ray-head
              image: &image YOUR_IMAGE
              resources:
                limits: { cpu: "4", memory: 16Gi }
              env: &environment # For the `ray start` that KubeRay runs. Without them, a busy program starves the workers.
                - { name: RAY_worker_niceness, value: "0" }
                - { name: OMP_WAIT_POLICY, value: PASSIVE }
                - { name: GOMP_SPINCOUNT, value: "10000" }
              envFrom: &secrets
                - secretRef: { name: earwitness }
              volumeMounts: &mounts
                - { name: data, mountPath: /data, readOnly: true }
          volumes: &volumes
            - name: data
              persistentVolumeClaim: { claimName: earwitness-data }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                resources:
                  limits: { cpu: "32", memory: 192Gi, nvidia.com/gpu: "4" }
                env: *environment
                envFrom: *secrets
                volumeMounts: *mounts
            volumes: *volumes
