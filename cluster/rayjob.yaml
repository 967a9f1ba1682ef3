# A study as a KubeRay RayJob (KubeRay 1.6 or later). Set the image, the entrypoint and the storage, then:
#   kubectl create secret generic avgrid-keys --from-env-file=keys.env
#   kubectl apply -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: avgrid
spec:
  entrypoint: avgrid run s3://BUCKET/studies/face_for_radio.yaml --out s3://BUCKET/runs/face-for-radio
  backoffLimit: 2  # a retry gets a new cluster, and resumes from the run folder
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # the operator makes the token, and hands it to every pod
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      serviceType: ClusterIP  # reach the dashboard with `kubectl port-forward`
      enableIngress: false
      rayStartParams:
        num-cpus: "0"  # the head runs the driver, and no model
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: ray-head
              image: REGISTRY/avgrid
              env:
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}  # or on a GPU machine it would see them all
              envFrom:
                - secretRef:
                    name: avgrid-keys  # GEMINI_API_KEY, HF_TOKEN, AWS_ACCESS_KEY_ID and so on
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8  # bounds the bill: by default a model takes all the GPUs that it can get
        rayStartParams: {}
        # For a model's `accelerator_type`, the autoscaler must know the kind before a pod exists:
        # rayStartParams: {resources: '"{\"accelerator_type:L4\": 1}"'}
        template:
          spec:
            restartPolicy: Never
            # Add your provider's nodeSelector for spot machines. Keep the head off them.
            # They need NVIDIA's driver 580 or later.
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: REGISTRY/avgrid
                envFrom:
                  - secretRef:
                      name: avgrid-keys
                resources:
                  requests: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
      # For a model with `gpus: 2`, as in jobs/speech_llm, make maxReplicas 1. Any other study would take it too.
      # Add a nodeSelector for GPUs of 48 GB or more.
      - groupName: large
        replicas: 0
        minReplicas: 0
        maxReplicas: 0
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: REGISTRY/avgrid
                envFrom:
                  - secretRef:
                      name: avgrid-keys
                resources:
                  requests: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "2"}
                  limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "2"}
