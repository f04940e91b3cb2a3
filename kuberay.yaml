# A job for KubeRay 1.6 or later, which token authentication needs. It has not been run on Kubernetes.
#
# 1. Build an image from the checkout with this Dockerfile, push it, and put its name in both `image` fields.
#      FROM rayproject/ray:2.61.0-py311-gpu
#      COPY --chown=ray . /opt/kg-dist
#      RUN pip install --no-cache-dir --constraint /opt/kg-dist/constraints.txt /opt/kg-dist
# 2. Make the secret `s3-keys`, with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
# 3. kubectl apply -f kuberay.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: kg-dist
spec:
  entrypoint: >-
    kg-dist run s3://my-bucket/dump --out s3://my-bucket/runs/first cluster.gpu=true cluster.workers=4
    cluster.threads=6 cluster.autoscale=true cluster.wait_minutes=30 train.batch_size=16384
  backoffLimit: 2 # A job that loses its head starts again, and resumes.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: registry.example.com/kg-dist
              envFrom: [{secretRef: {name: s3-keys}}]
              resources: {limits: {cpu: 2, memory: 8Gi}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: registry.example.com/kg-dist
                envFrom: [{secretRef: {name: s3-keys}}]
                resources: {limits: {cpu: 6, memory: 24Gi, nvidia.com/gpu: 1}}
