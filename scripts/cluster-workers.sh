# shellcheck shell=bash
# The worker nodes of scripts/cluster. Each is a containerd, a kubelet and a kube-proxy in namespaces of
# its own, joined to the first node's bridge by a veth pair. Worker N is node-N, at 10.250.0.N.
# All of these run inside the cluster's namespaces.

become_worker() {
  if ! [[ $1 =~ ^[1-9][0-9]?$ ]] || [ "$1" = 1 ]; then die "a worker's number is from 2 to 99"; fi
  NUMBER=$1 NODE=node-$1 NODE_IP=10.250.0.$1 POD_CIDR=10.244.$1.0/24 NODE_STATE=$STATE/workers/$1 CGROUP=$CGROUP-$1
}

# PID 1 of the worker's namespaces. Its taint keeps away every pod that does not ask for a worker.
worker_boot() {
  wait_for 30 "the worker's link" ip link show eth0
  ip addr add "$NODE_IP/24" dev eth0 && ip link set eth0 up
  ip route add default via "$API_IP"
  isolate_node
  start_runtime
  for archive in "$STATE"/images/*.tar; do [ ! -e "$archive" ] || ctr images import "$archive"; done
  start_kubelet --node-labels "pool=$(cat "$NODE_STATE/pool")" --register-with-taints worker=:NoSchedule
  touch "$NODE_STATE/booted"
  wait
}

worker_init_pid() { pgrep -P "$(cat "$NODE_STATE/pid" 2>/dev/null || echo none)" 2>/dev/null; }

worker_start() {
  rm -f "$NODE_STATE/booted"
  setsid unshare --net --mount --uts --pid --fork --kill-child --mount-proc "$SELF" inside-worker boot "$NUMBER" \
    </dev/null >"$NODE_STATE/log/boot.log" 2>&1 &
  echo $! >"$NODE_STATE/pid"
  wait_for 30 "the worker's namespaces" worker_init_pid
  ip link add "to-$NUMBER" type veth peer name eth0 netns "$(worker_init_pid)"
  ip link set "to-$NUMBER" master node0 up
  ip route replace "$POD_CIDR" via "$NODE_IP"
  wait_for 120 "$NODE; see $NODE_STATE/log" test -e "$NODE_STATE/booted"
  wait_for 120 "$NODE" kubectl wait --for condition=Ready "node/$NODE" --timeout 1s
}

worker_add() {
  [ ! -e "$NODE_STATE" ] || die "there is a $NODE already"
  mkdir -p "$NODE_STATE/log"
  echo "${1:-workers}" >"$NODE_STATE/pool"
  write_node_config >"$NODE_STATE/log/config.log" 2>&1
  { offer_volumes local-nvme 8 "$NODE" && offer_volumes other-nvme 2 "$NODE-other"; } >/dev/null
  worker_start
}

# As when its power goes: no connection is closed, and nobody is told.
worker_kill() {
  local init
  init=$(worker_init_pid) || return 0
  ip link delete "to-$NUMBER"
  kill -KILL "$init"
  while [ -e "/proc/$init" ]; do sleep 0.1; done
  rm "$NODE_STATE/pid"
}

worker_wipe() { find "$NODE_STATE/volumes" -mindepth 2 -delete; }
worker_cut() { ip link set "to-$NUMBER" nomaster; }
worker_mend() { ip link set "to-$NUMBER" master node0; }
worker_run() { nsenter --target "$(worker_init_pid)" --net --mount --uts --pid --wd="$PWD" "$@"; }
worker_signal() { worker_run kill -s "${1#SIG}" "$(cat "$NODE_STATE/kubelet.pid")"; }
worker_root() { echo "/proc/$(worker_init_pid)/root"; }

worker_remove() {
  worker_kill
  kubectl delete "node/$NODE" --ignore-not-found >/dev/null
  kubectl delete persistentvolumes --selector "node=$NODE" --wait=false >/dev/null
  find /sys/fs/cgroup -depth -type d \( -name "$CGROUP" -o -path "*/$CGROUP/*" \) -exec rmdir {} + 2>/dev/null || true
  rm -rf --one-file-system "$NODE_STATE"
}
