# shellcheck shell=bash disable=SC2034 # scripts/bench reads what is set here.
# Starts, loads and stops the servers for scripts/bench: one at a time on core 0, with the
# load on core 1.

SERVER='' SIDECAR='' PORT='' CORES=0
NATS_PORT=${BENCH_NATS_PORT:-14222} VALKEY_PORT=${BENCH_VALKEY_PORT:-16379} STREAMS_PORT=${BENCH_STREAMS_PORT:-14437}
STREAMS=$TOOLS_DIR/durable-streams/bin/durable-streams-server
export no_proxy=127.0.0.1

tool() { SERVER=$SERVER "$TARGET_DIR/release/topics-bench" "$@"; }

prepare() {
  [ "$(nproc)" -ge 2 ] || die "it needs two cores"
  need_apt curl:curl jq:jq openssl:openssl
  need_conda valkey valkey-server=9
  [ -x "$STREAMS" ] || cargo install --quiet --locked --root "$TOOLS_DIR/durable-streams" durable-streams@0.1.5
  [ -n "${BENCH_IS_BUILT:-}" ] || { scripts/build && cargo build --quiet --release --locked -p topics-bench; }
  RECORD=$(tool record)
  ulimit -n "$(ulimit -Hn)"
  WORK=$(mktemp -d -p "${BENCH_DIR:-/var/tmp}")
  trap 'stop_server KILL; s3_stop; rm -rf "$WORK"' EXIT
  make_credentials
  taskset -cp 1 $$ >/dev/null
  echo "$(sed -n 's/^model name.*: //p' /proc/cpuinfo | sed -n 1p), $(nproc --all) cores," \
    "$(df --output=fstype "$WORK" | sed -n 2p); $("$TARGET_DIR/static/topics-engine" --version)," \
    "Valkey $(valkey-server --version | sed 's/.* v=\([^ ]*\).*/\1/'); $ROUNDS rounds of $DURATION s"
}

# on_both_cores COMMAND...: the server and the load may each use either core.
on_both_cores() {
  local CORES=0,1
  taskset -cp $CORES $BASHPID >/dev/null
  "$@"
  taskset -cp 1 $BASHPID >/dev/null
}

start_server() {
  : >"$WORK/server.log"
  taskset -c "$CORES" "$@" >"$WORK/server.log" 2>&1 &
  SERVER=$!
}

stop_server() {
  [ -n "$SERVER" ] || return 0
  kill "-$1" "$SERVER" ${SIDECAR:+"$SIDECAR"} 2>/dev/null || true
  wait "$SERVER" ${SIDECAR:+"$SIDECAR"} 2>/dev/null || true
  SERVER='' SIDECAR=''
}

# Polls closely, since this is also how a restart is timed.
until_serving() {
  local deadline=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    { kill -0 "$SERVER" && [ $SECONDS -lt $deadline ]; } || die "no server: $(tail -3 "$WORK/server.log")"
    sleep 0.005
  done
}

peak_mib() { awk '/^VmHWM/ {printf "%.0f", $2 / 1024}' "/proc/$SERVER/status"; }

# Empties a data directory, and lets the disk finish with it before anything is timed.
fresh_directory() { rm -rf "${WORK:?}/$1" && mkdir "$WORK/$1" && sync -f "$WORK"; }

batch_body() { jq -cn --argjson data "$RECORD" --argjson size "$1" '{records: [range($size) | {data: $data}]}'; }

# load NAME NUMBER...: one of the loads in bench/, on PORT or else on the engine.
load() { tool "$1" "${PORT:-$(cat "$WORK/port")}" "${@:2}"; }

# flood NAME SIZE CONNECTIONS [TOPICS [RATE]]: one of those in bench/src/loads.rs. RESULT is its records a second.
flood() {
  load "$1" "$DURATION" "${@:2}" >"$WORK/flood"
  read -r RESULT PER_CPU_SECOND RECORDS MEDIAN_MS SLOWEST_MS <"$WORK/flood"
}

# The sum over its series.
metric() { curl -sSf "http://127.0.0.1:$(cat "$WORK/port")/v0/metrics" | awk -F'[{ ]' -v name="$1" '$1 == name {sum += $NF} END {printf "%.0f", sum}'; }

topics_url() { echo "http://127.0.0.1:$(cat "$WORK/port")/v0/topics/bench"; }
topics_call() { curl -sS --fail "$(topics_url)$1" "${@:2}"; }
topics_count() { topics_call "" | jq .count; }
topics_ready() { curl -sf "http://127.0.0.1:$(cat "$WORK/port")/readyz"; }

topics_start() {
  rm -f "$WORK/port"
  start_server "$TARGET_DIR/static/topics-engine" --port 0 --port-file "$WORK/port" --data-dir "$WORK/topics"
  until_serving test -e "$WORK/port"
  until_serving topics_ready
}

# topics_fresh CLASS [TYPE [FIELDS]]
topics_fresh() {
  fresh_directory topics
  topics_start
  topics_call "" -X PUT --json "{\"durability\":\"$1\",\"type\":\"${2:-log}\"${3:+,$3}}" >/dev/null
}

topics_fill() { load write "$1" >/dev/null; }

# Leaves the log just short of a flush, so that a restart has the most to replay.
topics_fill_log() {
  until [ $(($(metric topics_wal_bytes) >> 20)) = 23 ]; do
    topics_fill 5000
  done
}

# Through its socket file, so that nothing else on the port can be mistaken for it.
valkey() { valkey-cli -s "$WORK/valkey.sock" "$@"; }
valkey_ready() { [ "$(valkey PING)" = PONG ]; }

valkey_start() {
  local policy=everysec
  [ "$1" = disk ] || policy=always
  start_server valkey-server --bind 127.0.0.1 --port "$VALKEY_PORT" --unixsocket "$WORK/valkey.sock" \
    --dir "$WORK/valkey" --save '' --appendonly yes --appendfsync $policy --auto-aof-rewrite-percentage 0
  until_serving valkey_ready
}

valkey_fresh() {
  fresh_directory valkey
  valkey_start "$1"
}

# The log is compacted afterwards, which gives Valkey its fastest restart.
valkey_fill() {
  tool valkey-entries "$1" | valkey --pipe >/dev/null
  [ "$(valkey XLEN bench)" = "$1" ] || die "Valkey holds $(valkey XLEN bench) of $1 records"
  valkey BGREWRITEAOF >/dev/null
  until_serving valkey_compacted
}

valkey_compacted() { valkey INFO persistence | grep '^aof_rewrite_in_progress:0'; }

jetstream_start() {
  start_server nats-server --addr 127.0.0.1 --port "$NATS_PORT" --jetstream --store_dir "$WORK/jetstream"
  until_serving grep -q 'Server is ready' "$WORK/server.log"
}

jetstream_fresh() {
  fresh_directory jetstream
  jetstream_start
}

streams_call() { curl -sS --fail "http://127.0.0.1:$STREAMS_PORT/$1" -H 'Content-Type: application/json' "${@:2}"; }

# It syncs before each reply or never, so `disk` stands against a server that promises less.
streams_fresh() {
  local durability=memory
  [ "$1" = disk ] || durability=wal
  fresh_directory streams
  start_server "$STREAMS" --port "$STREAMS_PORT" --data-dir "$WORK/streams" --durability $durability
  until_serving streams_call bench -X PUT
}
