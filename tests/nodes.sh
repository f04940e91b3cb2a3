# Ray nodes on one machine, for the scripts that source this. Their first argument, if any, is a folder to keep.
#
# Each node has its own network, processes, host name and /tmp/ray. As on Debian, that name resolves to 127.0.1.1. All
# live inside namespaces of the script's own, which have no route out and end with it.
set -euo pipefail
script=$(realpath "$0")
cd "$(dirname "$0")/.."

if [ -z "${KG_DIST_NODES:-}" ]; then
  if [ $# -eq 0 ]; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
  else
    work=$(mkdir "$1" && realpath "$1")
  fi
  KG_DIST_NODES=$work unshare --net --pid --mount --fork --mount-proc --kill-child "$script"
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
