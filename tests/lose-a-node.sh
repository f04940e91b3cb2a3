#!/usr/bin/env bash
# A head and two worker nodes take a submitted job from a dump to metrics, although one node is lost and replaced on
# the way: killed in one job, and drained in another. The metrics must be those of an unbroken job.
#
# Usage, as root on Linux with iproute2, after `make install`:  tests/lose-a-node.sh [FOLDER_TO_KEEP]
source "$(dirname "$0")/nodes.sh"

inside() { # NUMBER WORDS: the id of that node's latest process whose command has those words
  ps -o pid=,args= -p "$(ip netns pids "node$1" | paste -sd,)" | awk -v words="$2" 'index($0, words) { id = $1 } END { print id }'
}
submit() { # NAME OUT
  ip netns exec node0 ray job submit -- python pipeline/run.py "$shared/dump.tsv" --out "$2" \
    cluster.workers=2 train.epochs=30 > "$work/$1.log" 2>&1
}

python - "$shared/dump.tsv" << 'END'
import sys
from kg_dist.ingest.sources.builtin import builtin_links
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
