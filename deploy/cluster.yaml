# The paper's GDPO recipe on four GPUs, for `ray up` on AWS. docs/clusters.md says what to create first.
cluster_name: earwitness
max_workers: 1
idle_timeout_minutes: 15

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_IMAGE
  container_name: earwitness
  run_options:
    - --shm-size=32g

# Ray's default machine image has too old a driver for CUDA 13, which needs 580 or later. For YOUR_AMI, take:
#   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text \
#     --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # Only the driver runs here.
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &machine_image YOUR_AMI
      IamInstanceProfile: &profile { Name: YOUR_INSTANCE_PROFILE }
      BlockDeviceMappings: &disk
        - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 300 } }
  gpu:
    min_workers: 0
    max_workers: 1
    resources: {}
    node_config:
      InstanceType: g6e.12xlarge # Four GPUs of 48 GB.
      ImageId: *machine_image
      InstanceMarketOptions: { MarketType: spot }
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk

# Ray stores this config on the head, so secrets go in files. Ray mounts its own token. For a gated model, add the hub's:
#   /root/.cache/huggingface/token: ~/.cache/huggingface/token
file_mounts: {}

# The image has everything, and Ray's default commands would install more.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# At Ray's usual niceness, and with OpenMP's idle threads spinning, any other busy program starves the workers.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_worker_niceness=0 OMP_WAIT_POLICY=PASSIVE GOMP_SPINCOUNT=10000
    ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_worker_niceness=0 OMP_WAIT_POLICY=PASSIVE GOMP_SPINCOUNT=10000
    ray start --address=$RAY_HEAD_IP:6379
