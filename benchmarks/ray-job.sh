#!/usr/bin/env bash
# A default run as a Ray job on two workers, from the dump to the report: its time, and a worker's peak memory.
#
# Usage, as root on Linux with iproute2, after `make install`:  GRAPH=/path/to/dump benchmarks/ray-job.sh [FOLDER]
source "$(dirname "$0")/../tests/nodes.sh"

start_node 0 --head --port=6379 --num-cpus=2
within 120 "the job server" ip netns exec node0 ray job list
SECONDS=0 peak=0
ip netns exec node0 ray job submit -- python pipeline/run.py "$GRAPH" cluster.workers=2 --out "$shared/run" > "$work/job.log" 2>&1 &
job=$!
while kill -0 $job 2> /dev/null; do
  largest=$(ps -eo rss,args | awk '/ray::[R]ayTrainWorker/ && $1 > most { most = $1 } END { print most + 0 }')
  peak=$((largest > peak ? largest : peak))
  sleep 1
done
wait $job || fail "the job"
cat "$work/job.log"
say "A worker's resident set reached $((peak * 1024 / 1000000)) MB."
