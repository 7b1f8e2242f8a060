# shellcheck shell=bash disable=SC2034 # scripts/bench reads what is set here.
# Starts, loads and stops the servers for scripts/bench: one at a time on core 0, with the
# load on core 1.

RECORD='{"order":1234567,"customer":"c-00981723","sku":"SKU-4471-BLUE","quantity":2,"cents":12990,"region":"eu-west-1"}'
SERVER='' SIDECAR='' PORT='' NATS_PORT=${BENCH_NATS_PORT:-14222}
export no_proxy=127.0.0.1

prepare() {
  [ ${#RECORD} = 111 ] || die "the record is ${#RECORD} bytes, not 111"
  [ "$(nproc)" -ge 2 ] || die "it needs two cores"
  need_apt wrk:wrk curl:curl jq:jq
  need_conda valkey valkey-server=9
  scripts/build
  cargo build --quiet --release --locked -p topics-bench
  WORK=$(mktemp -d -p "${BENCH_DIR:-/var/tmp}")
  trap 'stop_server KILL; s3_stop; rm -rf "$WORK"' EXIT
  taskset -cp 1 $$ >/dev/null
  echo "$(sed -n 's/^model name.*: //p' /proc/cpuinfo | sed -n 1p), $(nproc --all) cores," \
    "$(df --output=fstype "$WORK" | sed -n 2p); $("$TARGET_DIR/static/topics-engine" --version)," \
    "Valkey $(valkey-server --version | sed 's/.* v=\([^ ]*\).*/\1/'); $ROUNDS rounds of $DURATION s"
}

start_server() {
  : >"$WORK/server.log"
  taskset -c 0 "$@" >"$WORK/server.log" 2>&1 &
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

cpu_seconds() { awk -v hertz="$(getconf CLK_TCK)" '{print ($14 + $15) / hertz}' "/proc/$SERVER/stat"; }
peak_mib() { awk '/^VmHWM/ {printf "%.0f", $2 / 1024}' "/proc/$SERVER/status"; }

# Empties a data directory, and lets the disk finish with it before anything is timed.
fresh_directory() { rm -rf "${WORK:?}/$1" && mkdir "$WORK/$1" && sync -f "$WORK"; }

batch_body() { jq -cn --argjson data "$RECORD" --argjson size "$1" '{records: [range($size) | {data: $data}]}'; }

append_script() { printf 'wrk.method = "POST"\nwrk.body = [==[%s]==]\n' "$(batch_body "$1")" >"$WORK/load.lua"; }

# load NAME NUMBER...: one of the loads in bench/, on PORT or else on the engine.
load() { RECORD=$RECORD "$TARGET_DIR/release/topics-bench" "$1" "${PORT:-$(cat "$WORK/port")}" "${@:2}"; }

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

topics_fresh() {
  fresh_directory topics
  topics_start
  topics_call "" -X PUT --json "{\"durability\":\"$1\",\"type\":\"${2:-log}\"}" >/dev/null
}

topics_fill() {
  batch_body 1000 >"$WORK/batch.json"
  seq $(($1 / 1000)) | sed "s|.*|url = $(topics_url)?return_seqs=false|" |
    curl -sS --fail --fail-early --json "@$WORK/batch.json" --config - >/dev/null
}

# Leaves the log just short of a flush, so that a restart has the most to replay.
topics_fill_log() {
  until [ $(($(metric topics_wal_bytes) >> 20)) = 23 ]; do
    topics_fill 5000
  done
}

topics_read_through() {
  local page='next\nurl = %s/diff\njson = {"limit":1000,"from_seq":%d}\n' read
  read=$(seq 0 1000 $(($1 - 1)) | awk -v page="$page" -v url="$(topics_url)" '{printf page, url, $1}' |
    sed 1d | curl -sS --config - | tr '{' '\n' | grep -c '"order"')
  [ "$read" = "$1" ] || die "read $read of $1 records"
}

run_wrk() { run_wrk_at "$1" "$(topics_url)$2"; }

# run_wrk_at CONNECTIONS URL: runs $WORK/load.lua, and sets REPORT, REQUESTS and RATE.
run_wrk_at() {
  REPORT=$(wrk -t1 -c "$1" -d "${DURATION}s" --timeout 10s -H 'Content-Type: application/json' -s "$WORK/load.lua" "$2")
  if grep -qE 'Non-2xx|Socket errors' <<<"$REPORT"; then die "requests failed: $REPORT"; fi
  REQUESTS=$(awk '/requests in/ {print $1}' <<<"$REPORT")
  RATE=$(awk '/Requests\/sec/ {print $2}' <<<"$REPORT")
}

# Through its socket file, so that nothing else on the port can be mistaken for it.
valkey() { valkey-cli -s "$WORK/valkey.sock" "$@"; }
valkey_ready() { [ "$(valkey PING)" = PONG ]; }

valkey_start() {
  local policy=everysec
  [ "$1" = disk ] || policy=always
  VALKEY_PORT=${BENCH_VALKEY_PORT:-16379}
  start_server valkey-server --bind 127.0.0.1 --port "$VALKEY_PORT" --unixsocket "$WORK/valkey.sock" \
    --dir "$WORK/valkey" --save '' --appendonly yes --appendfsync $policy --auto-aof-rewrite-percentage 0
  until_serving valkey_ready
}

valkey_fresh() {
  fresh_directory valkey
  valkey_start "$1"
}

# Entry n has the id n-0, so that a page can be asked for by number. The log is then compacted,
# which gives Valkey its fastest restart.
valkey_fill() {
  seq "$1" | sed "s/.*/XADD bench &-0 data '$RECORD'\r/" | valkey --pipe >/dev/null
  [ "$(valkey XLEN bench)" = "$1" ] || die "Valkey holds $(valkey XLEN bench) of $1 records"
  valkey BGREWRITEAOF >/dev/null
  until_serving valkey_compacted
}

valkey_compacted() { valkey INFO persistence | grep '^aof_rewrite_in_progress:0'; }

run_valkey_benchmark() { RATE=$(valkey-benchmark -h 127.0.0.1 -p "$VALKEY_PORT" --csv "$@" | awk -F'","' 'END {print $(NF - 6)}'); }

jetstream_start() {
  start_server nats-server --addr 127.0.0.1 --port "$NATS_PORT" --jetstream --store_dir "$WORK/jetstream"
  until_serving grep -q 'Server is ready' "$WORK/server.log"
}

jetstream_fresh() {
  fresh_directory jetstream
  jetstream_start
}
