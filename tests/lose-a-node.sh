#!/usr/bin/env bash
# A head and two worker nodes take a submitted job from a dump to metrics, although one node is lost and replaced on
# the way: killed in one job, and drained in another. The metrics must be those of an unbroken job.
#
# Usage, as root on Linux with iproute2, after `make install`:  tests/lose-a-node.sh [FOLDER_TO_KEEP]
#
# Each node has its own network, processes, host name and /tmp/ray. As on Debian, that name resolves to 127.0.1.1. All
# live inside namespaces of this script's own, which have no route out and end with it.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ -z "${KG_DIST_NODES:-}" ]; then
  if [ $# -eq 0 ]; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
  else
    work=$(mkdir "$1" && realpath "$1")
  fi
  KG_DIST_NODES=$work unshare --net --pid --mount --fork --mount-proc --kill-child tests/lose-a-node.sh
  exit
fi

work=$KG_DIST_NODES
shared=$work/shared
export PATH=$PWD/.venv/bin:$PATH RAY_AUTH_TOKEN_PATH=$work/token
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265
unset RAY_ADDRESS GLOO_SOCKET_IFNAME
mount -t tmpfs tmpfs /run
mkdir -p "$shared" /tmp/ray
echo 1 > /proc/sys/net/ipv4/ip_forward
(umask 077 && python -c 'import secrets; print(secrets.token_hex(32))' > "$RAY_AUTH_TOKEN_PATH")

say() { echo "[$SECONDS s] $*"; }
fail() { say "FAILED: $*"; tail -n 30 "$work"/*.log; exit 1; }
within() { # SECONDS WHAT COMMAND...
  local deadline=$((SECONDS + $1)) what=$2
  until "${@:3}" > /dev/null 2>&1; do
    [ $SECONDS -lt $deadline ] || fail "waited in vain for $what"
    sleep 0.5
  done
}

declare -A process
start_node() { # NUMBER ARGUMENT...; its address is 10.77.NUMBER.2
  local name=node$1 net=10.77.$1
  ip netns add "$name"
  ip link add "to-$name" type veth peer name eth0 netns "$name"
  ip address add "$net.1/24" dev "to-$name"
  ip link set "to-$name" up
  ip -n "$name" address add "$net.2/24" dev eth0
  ip -n "$name" link set lo up
  ip -n "$name" link set eth0 up
  ip -n "$name" route add 10.77.0.0/16 via "$net.1"
  mkdir -p "$work/$name/ray"
  printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$name" > "$work/$name/hosts"
  # Without this file in its home, a head asks cloud metadata addresses.
  echo '{}' > "$work/$name/ray_bootstrap_config.yaml"
  HOME=$work/$name ip netns exec "$name" unshare --pid --uts --fork --mount-proc --kill-child bash -c \
    'hostname "$0" && mount --bind "$HOME/ray" /tmp/ray && mount --bind "$HOME/hosts" /etc/hosts && exec "$@"' "$name" \
    ray start --block --node-ip-address="$net.2" --object-store-memory=200000000 "${@:2}" > "$work/$name.log" 2>&1 &
  process[$name]=$!
  disown
  within 120 "$name" grep -q 'Ray runtime started' "$work/$name.log"
}
start_worker() { start_node "$1" --address=10.77.0.2:6379 --num-cpus=1; }
inside() { # NUMBER WORDS: the id of that node's latest process whose command has those words
  ps -o pid=,args= -p "$(ip netns pids "node$1" | paste -sd,)" | awk -v words="$2" 'index($0, words) { id = $1 } END { print id }'
}
submit() { # NAME OUT
  ip netns exec node0 ray job submit -- python pipeline/run.py "$shared/dump.tsv" --out "$2" \
    cluster.workers=2 train.epochs=30 > "$work/$1.log" 2>&1
}

python - "$shared/dump.tsv" << 'END'
import sys
from kg_dist.ingest.builtin import builtin_links
with open(sys.argv[1], "w", encoding="utf-8") as dump:
    dump.writelines("\t".join(link[:3]) + "\n" for link in builtin_links())
END
start_node 0 --head --port=6379 --num-cpus=0
start_worker 1
start_worker 2
within 120 "the job server" ip netns exec node0 ray job list
say "A head and two worker nodes are up."

submit refused /tmp/ray/only-on-the-head && fail "a folder that the workers cannot see was accepted"
grep 'cannot see /tmp/ray/only-on-the-head' "$work/refused.log" || fail "the refusal does not name the folder"

submit unbroken "$shared/unbroken" || fail "the unbroken job"
say "The unbroken job has finished."

lose() { # HOW NODE SPARE
  submit "$1" "$shared/$1" &
  local job=$!
  within 300 "five epochs" grep -q '"epoch": 5,' "$shared/$1/history.jsonl"
  if [ "$1" = killed ]; then
    # The cable goes first, so that no other node is told.
    ip link set "to-node$2" down
    kill -KILL "${process[node$2]}"
  else
    # As a preemption does: Ray drains the node for 30 s. Its worker dies early on, which Ray then reports many times.
    local worker
    worker=$(inside "$2" ray::RayTrainWorker)
    kill -STOP "$worker"
    kill -TERM "$(inside "$2" 'ray start --block')"
    sleep 7
    kill -KILL "$worker"
  fi
  local lost_at=$SECONDS
  say "Node $2 was $1."
  start_worker "$3"
  within 600 "training to resume" grep -q 'Resuming' "$work/$1.log"
  say "Training resumed with node $3, $((SECONDS - lost_at)) s after the loss."
  wait $job || fail "the job whose node was $1"
  grep -E 'was lost|Resuming|Results are in' "$work/$1.log"
  [ "$(grep -c 'was lost' "$work/$1.log")" = 1 ] || fail "one loss was not counted once"
}
lose killed 2 3
lose drained 3 4

python - "$shared" << 'END'
import json, pathlib, sys
runs = [json.loads(pathlib.Path(sys.argv[1], run, "metrics.json").read_text()) for run in ("unbroken", "killed", "drained")]
nodes = [sorted(worker["node"] for worker in run["workers"]) for run in runs]
print("Workers:", *nodes, "Filtered test MRR:", *(run["test"]["filtered"]["mrr"] for run in runs))
assert nodes == [["node1", "node2"], ["node1", "node3"], ["node1", "node4"]]
for broken in runs[1:]:
    assert broken["resumed_from_epoch"] >= 5
    assert (broken["valid"], broken["test"]) == (runs[0]["valid"], runs[0]["test"])
END
say "Passed."
