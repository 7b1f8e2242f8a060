# shellcheck shell=bash disable=SC2016 # The quoted $1 are awk's.
# The parts of scripts/bench in which the engine has much on its hands: watchers, keys, leases or topics.

# watched SERVER LOAD NUMBER...
watched() {
  if [ "$1" = topics ]; then
    topics_fresh disk
    engine_call topics/other -X PUT --json '{}' >/dev/null
    load "${@:2}"
  else
    streams_fresh disk && streams_call other -X PUT
    PORT=$STREAMS_PORT load "streams-$2" "${@:3}"
  fi
  stop_server KILL
}

# watched_row LABEL LOAD NUMBER...
watched_row() {
  local ours theirs
  ours=$(medians watched topics "${@:2}") theirs=$(medians watched streams "${@:2}")
  echo "$ours $theirs" | figures "$1" '"%.2f and %.1f ms | %.2f and %.1f ms", $1, $2, $3, $4'
}

bench_fanout() {
  local watchers
  printf '\n| | topics | Durable Streams |\n|---|---|---|\n'
  watched_row "From a write to one watcher: median and slowest" watchers 1 100
  watched_row "To the last of 1,000" watchers 1000 100
  on_both_cores watched_row "The same, on both cores" watchers 1000 100
  for watchers in 1 1000 5000; do
    on_both_cores watched_row "Another topic's appends beside $watchers watchers: median and p99" fan-out $watchers "$DURATION"
  done
}

# slowest_over_flushes LABEL TOPICS: steady appends fill the log several times.
slowest_over_flushes() {
  local slowest=()
  for _ in $(seq "$ROUNDS"); do
    flood appends 20 1 "$2" 150000
    slowest+=("$SLOWEST_MS")
  done
  printf '| %s | %.1f ms | %.1f ms |\n' "$1" "$(tool median "${slowest[@]}")" "$(tool highest "${slowest[@]}")"
  stop_server KILL
}

stalls() {
  local -x TOPICS_MEMORY_BYTES=$((2 << 30))
  printf '\n| The slowest append while the engine flushes | Median of the rounds | Highest |\n|---|---|---|\n'
  topics_fresh disk
  slowest_over_flushes "With nothing else" 1
  topics_fresh disk log '"idempotency_window_ms":3600000'
  DURATION=20 flood keyed-appends 1 50 1 50000
  slowest_over_flushes "With $RECORDS keys" 1
  topics_fresh disk queue '"leases_durable":true'
  topics_fill 500000
  for _ in $(seq 500); do topics_call /claim --json '{"node":"w","max":1000,"lease_ms":3600000}' >/dev/null; done
  slowest_over_flushes "With $(topics_call "" | jq .queue.in_flight) leases" 1
  topics_fresh disk
  DURATION=10 flood appends 1 50 99000
  slowest_over_flushes "With $(metric topics_topics) topics, which are written in turn" 99000
}

bench_stalls() { on_both_cores stalls; }

# For longer than a key's window, with the memory budget that the chart gives an engine.
bench_keys() {
  local -x TOPICS_MEMORY_BYTES=$((768 << 20))
  printf '\n| A key on every write, through the sidecar, for 5 minutes | |\n|---|---|\n'
  pod_fresh '{"durability":"fsync"}'
  DURATION=300 PORT=$SIDECAR_PORT flood keyed-appends 1 50 1 25000
  pod_holds "$RECORDS"
  printf '| Writes a second, none refused | %.0f |\n| Peak resident memory | %s MiB |\n' "$RESULT" "$(peak_mib)"
  stop_server KILL
}
