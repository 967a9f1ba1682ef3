# Ray's cluster launcher on Google Cloud: an on-demand head, and spot GPU workers that come and go.
# Set the values in capitals. Ray's account cannot pull an image, so make it first, with that role:
#   gcloud iam service-accounts create ray-autoscaler-sa-v1 --project PROJECT
#   gcloud projects add-iam-policy-binding PROJECT --role roles/artifactregistry.reader \
#       --member serviceAccount:ray-autoscaler-sa-v1@PROJECT.iam.gserviceaccount.com
# Then:
#   ray up cluster/gcp.yaml
#   ray dashboard cluster/gcp.yaml    # an SSH tunnel, and the only way to the dashboard
cluster_name: avgrid
auth_mode: token  # `ray up` makes the token, and copies it to every node
max_workers: 8    # bounds the bill: by default a model takes all the GPUs that it can get
idle_timeout_minutes: 3

provider:
  type: gcp
  project_id: PROJECT
  region: us-central1
  availability_zone: us-central1-a
auth:
  ssh_user: ubuntu  # it must have the uid 1000, as the image's user does, who reads its token

docker:
  image: REGISTRY/REPOSITORY  # built from cluster/Dockerfile
  container_name: avgrid
# On each machine, before the image is pulled.
initialization_commands:
  - gcloud auth print-access-token | docker login --username oauth2accesstoken --password-stdin REGISTRY

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no model
    node_config:
      machineType: n2-standard-4
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            sourceImage: IMAGE_WITH_DOCKER_AND_NVIDIA_DRIVER_580
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1, "accelerator_type:L4": 1}
    node_config: &worker
      machineType: g2-standard-8  # comes with one L4
      disks: *disks
      scheduling:
        provisioningModel: SPOT
        instanceTerminationAction: DELETE
        onHostMaintenance: TERMINATE
        automaticRestart: false
      # Ray gives only the head an account. Without one, a worker can read and write nothing.
      serviceAccounts:
        - email: ray-autoscaler-sa-v1@PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/devstorage.read_write]
  # For a model with `gpus: 2`, as in jobs/speech_llm, make max_workers 1. Any other study would take it too.
  large:
    min_workers: 0
    max_workers: 0
    resources: {CPU: 24, GPU: 2, "accelerator_type:A100": 1}
    node_config:
      <<: *worker
      machineType: a2-ultragpu-2g  # comes with two A100s of 80 GB

# The image has all that is needed. Left out, these would install a nightly Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
