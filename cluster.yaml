# An autoscaling GPU cluster on AWS, for Ray's launcher. docs/cluster.md has the commands.
# It is checked against Ray's schema, and has not been run on a real cloud. Before `ray up`:
#
# 1. Make a bucket in the cluster's region, with a lifecycle rule that aborts incomplete multipart uploads.
# 2. Make two instance profiles, `kg-dist-worker` and `kg-dist-head`, that may list, read, write and delete in that
#    bucket, or only under the prefixes of the dump and the runs. The head's must also be allowed to run, tag, describe
#    and terminate EC2 instances, and `iam:PassRole` for the worker's role.
# 3. Fill in `ImageId` with an image whose driver is for CUDA 13, and the region and zone if yours differ.
#
# `ray job stop` waits only 3 seconds for a checkpoint, unless RAY_JOB_STOP_WAIT_TIME_S on the head says more.
cluster_name: kg-dist
max_workers: 36
upscaling_speed: 8.0
# Longer than the pause between preparing and training, or between a loss and the restart.
idle_timeout_minutes: 10

# Ray's security group lets in SSH, and the nodes themselves. Nothing is added to it.
provider:
  type: aws
  region: us-east-1
  # Workers exchange rows after every round, and traffic between zones is slower and is charged.
  availability_zone: us-east-1a
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # It runs the job's driver and no worker, so the job outlives any worker's node.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      # Fill in: an Ubuntu image of your region with an NVIDIA driver for CUDA 13, such as AWS's Deep Learning Base image.
      ImageId: &image ami-FILL-IN
      # The shared storage is S3, which every node reaches through its profile.
      IamInstanceProfile: {Name: kg-dist-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  cpu:
    # For prepare, and for batches of queries.
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      InstanceType: m6i.4xlarge
      ImageId: *image
      IamInstanceProfile: {Name: kg-dist-worker}
      BlockDeviceMappings: *disk
  gpu:
    # Sized for Freebase, as docs/cluster.md works out: one node holds its table, and 25 Gbit/s keep up with the card.
    min_workers: 0
    max_workers: 32
    # kg-dist keeps its CPU tasks off nodes with this label, so that they never start one.
    labels: {kg-dist/role: training}
    resources: {CPU: 32, GPU: 1}
    node_config:
      InstanceType: g5.8xlarge
      ImageId: *image
      IamInstanceProfile: {Name: kg-dist-worker}
      BlockDeviceMappings: *disk
      # For spot instances:
      # InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/kg-dist: .
  # Every node needs the token that `ray get-auth-token --generate` made.
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

# DGL's wheels stop at Python 3.11, which uv fetches. kg-dist's own dependencies bring DGL.
setup_commands:
  - test -x ~/.local/bin/uv || curl -LsSf https://astral.sh/uv/install.sh | sh
  - test -d ~/venv || ~/.local/bin/uv venv --python 3.11 ~/venv
  - ~/.local/bin/uv pip install --python ~/venv --constraint ~/kg-dist/constraints.txt --editable ~/kg-dist boto3
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
  - DGLBACKEND=pytorch ~/venv/bin/python -c 'import dgl, kg_dist'
head_setup_commands: []
worker_setup_commands: []

# The dashboard, which takes jobs, listens on the head's loopback only. `ray dashboard` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    cd ~/kg-dist && ulimit -n 65536 && ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
