#!/usr/bin/env bash
# Two workers on two nodes whose links are held to 500 Mbit/s, beside one worker, and the bytes that they send.
#
# Usage, as root on Linux with iproute2, after `make install`:  GRAPH=/path/to/dump benchmarks/slow-link.sh
source "$(dirname "$0")/../tests/nodes.sh"

epochs=2
kg-dist prepare "$GRAPH" --out "$shared/graph" 2> "$work/prepare.log"
start_node 0 --head --port=6379 --num-cpus=0
for node in 1 2; do
  start_worker $node
  ip netns exec node$node tc qdisc add dev eth0 root tbf rate 500mbit burst 256kb latency 100ms
done
within 120 "the job server" ip netns exec node0 ray job list
sent() { for node in 1 2; do ip netns exec node$node cat /sys/class/net/eth0/statistics/tx_bytes; done | paste -sd+; }

for workers in 1 2; do
  before=$(($(sent)))
  ip netns exec node0 ray job submit -- kg-dist train "$shared/graph" --out "$shared/$workers" \
    cluster.workers=$workers cluster.threads=1 train.epochs=$epochs rules.enabled=false eval.max_triples=100 eval.monitor_triples=100 \
    > "$work/$workers.log" 2>&1 || fail "the run on $workers"
done
python - "$shared" $(($(sent) - before)) << 'END'
import json, pathlib, sys
one, two = (json.loads(pathlib.Path(sys.argv[1], run, "metrics.json").read_text())["speed"] for run in "12")
triples = two["train_seconds"] * two["train_triples_per_second"]
print(f"One worker trains in {one['train_seconds']:.1f} s, and two at {one['train_seconds'] / two['train_seconds']:.2f} times its speed.")
print(f"From start to end, validation and saving included, the two send {int(sys.argv[2]) / triples:.0f} bytes per trained triple.")
END
