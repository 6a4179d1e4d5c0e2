# A Ray on AWS with a trainer group and an autoscaled group of spot loaders: ray up launcher.yaml
# Fill in what is in capitals. See README.md for what has been tested.

cluster_name: raydali
auth_mode: token
max_workers: 26
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a # one zone, since batches that cross zones are billed
  use_internal_ips: true # no node gets a public address, so run `ray up` inside the VPC
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/raydali:latest
  container_name: raydali
  run_options: ["--ulimit nofile=65536:65536", "--volume /mnt/shared:/shared"]

# The dataset and the checkpoints, at one path on every node. A dataset on S3 needs no mount.
initialization_commands:
  - sudo mkdir -p /mnt/shared
  - mountpoint -q /mnt/shared || sudo mount -t nfs4 YOUR_FILE_SERVER:/ /mnt/shared

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # it runs the driver and the coordinator, and must not be a spot instance
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: &disk
        - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 200 } }

  trainers:
    min_workers: 0
    max_workers: 2
    labels: { role: trainer }
    resources: {}
    node_config:
      InstanceType: g6.12xlarge
      BlockDeviceMappings: *disk

  # Loaders hold no state, so losing one of these nodes costs a pause and no batch.
  loaders:
    min_workers: 1
    max_workers: 16
    labels: { role: loader }
    resources: {}
    node_config:
      InstanceType: c6in.4xlarge
      InstanceMarketOptions: { MarketType: spot }
      BlockDeviceMappings: *disk

  # Launched only for Cluster(gpus_per_loader=...).
  gpu-loaders:
    min_workers: 0
    max_workers: 8
    labels: { role: gpu-loader }
    resources: {}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: { MarketType: spot }
      BlockDeviceMappings: *disk

cluster_synced_files: [] # the image has everything
setup_commands: []
head_setup_commands:
  - pip install boto3

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
