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

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # Only the driver runs here.
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: &profile { Name: YOUR_INSTANCE_PROFILE }
      BlockDeviceMappings: &disk
        - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 300 } }
  gpu:
    min_workers: 0
    max_workers: 1
    resources: {}
    node_config:
      InstanceType: g6e.12xlarge # Four GPUs of 48 GB.
      InstanceMarketOptions: { MarketType: spot }
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk

# Ray stores this config on the head, so secrets go in files. For a gated model, add the hub's token:
#   /root/.cache/huggingface/token: ~/.cache/huggingface/token
file_mounts:
  /root/.ray/auth_token: ~/.ray/auth_token

# The image has everything, and Ray's default commands would install more.
setup_commands: []
head_setup_commands:
  - /opt/uv/bin/uv pip install --python /opt/venv boto3 # For the autoscaler.
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
