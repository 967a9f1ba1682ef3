# Ray's cluster launcher on AWS: an on-demand head, and spot GPU workers that come and go.
# Set the values in capitals, then:
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml    # an SSH tunnel, and the only way to the dashboard
cluster_name: avgrid
auth_mode: token  # `ray up` makes the token, and copies it to every node
max_workers: 8    # bounds the bill: by default a model takes all the GPUs that it can get
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu  # it must have the uid 1000, as the image's user does, who reads its token

docker:
  image: REGISTRY/REPOSITORY  # built from cluster/Dockerfile
  container_name: avgrid
# On each machine, before the image is pulled. Both profiles need the policy AmazonEC2ContainerRegistryReadOnly.
initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin REGISTRY

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no model
    node_config:
      InstanceType: m6i.xlarge
      ImageId: AMI_WITH_DOCKER_AND_NVIDIA_DRIVER_580
      # It needs the bucket, EC2, and iam:PassRole for the workers' role.
      IamInstanceProfile: {Name: HEAD_PROFILE}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1, "accelerator_type:L4": 1}
    node_config: &worker
      InstanceType: g6.2xlarge
      ImageId: AMI_WITH_DOCKER_AND_NVIDIA_DRIVER_580
      InstanceMarketOptions: {MarketType: spot}
      # Without a profile that reaches the bucket, a worker can read and write nothing.
      IamInstanceProfile: {Name: WORKER_PROFILE}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  # For a model with `gpus: 2`, as in jobs/speech_llm, make max_workers 1. Any other study would take it too.
  large:
    min_workers: 0
    max_workers: 0
    resources: {CPU: 48, GPU: 4, "accelerator_type:L40S": 1}
    node_config:
      <<: *worker
      InstanceType: g6e.12xlarge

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
