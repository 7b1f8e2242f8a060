# shellcheck shell=bash
# The parts of scripts/bench that give the engine itself and a peer the same work, in turns.

peer_table() { printf '\n| Records a second | topics | %s | Ratio |\n|---|---|---|---|\n' "$1"; }

# compare LABEL WORKLOAD ARGUMENT...: alternates topics_WORKLOAD and the peer's, which set RESULT.
compare() {
  local label=$1 workload=$2 ours=() theirs=()
  shift 2
  for _ in $(seq "$ROUNDS"); do
    "topics_$workload" "$@"
    ours+=("$RESULT")
    "${PEER:-valkey}_$workload" "$@"
    theirs+=("$RESULT")
  done
  tool row "$label" "${ours[*]}" "${theirs[*]}"
}

# CLASS BATCH CONNECTIONS [LOAD [FIELDS]]
topics_appends() {
  topics_fresh "$1" log "${5:-}"
  flood "${4:-appends}" "$2" "$3"
  # What was acknowledged must be there: after SIGKILL if the class promises it.
  if [ "$1" = fsync ]; then stop_server KILL; else stop_server TERM; fi
  topics_start
  [ "$(topics_count)" = "$RECORDS" ] || die "topics holds $(topics_count) of $RECORDS records"
  stop_server KILL
}

valkey_appends() {
  valkey_fresh "$1"
  PORT=$VALKEY_PORT flood "valkey-${4:-appends}" "$2" "$3"
  [ "$(valkey XLEN bench)" = "$RECORDS" ] || die "Valkey holds $(valkey XLEN bench) of $RECORDS records"
  stop_server KILL
}

# Both read consecutive pages, from a server that has just started on the stored data.
topics_reads() {
  topics_start
  flood pages "$READ_RECORDS" 4
  RESULT=$PER_CPU_SECOND
  stop_server TERM
}

valkey_reads() {
  valkey_start disk
  PORT=$VALKEY_PORT flood valkey-pages "$READ_RECORDS" 4
  RESULT=$PER_CPU_SECOND
  stop_server TERM
}

topics_to_read() { topics_fresh disk log "${1:-}" && topics_fill "$READ_RECORDS" && stop_server TERM; }

compare_appends() {
  local class
  for class in disk fsync; do compare "1 record a request, \`$class\`" appends $class 1 50; done
  for class in disk fsync; do compare "100 a request, \`$class\`" appends $class 100 16; done
}

bench_appends() {
  peer_table Valkey
  compare_appends
  compare "1 record a request, \`disk\`, and one request in 100 a read" appends disk 1 50 appends-and-reads
}

bench_reads() {
  peer_table Valkey
  topics_to_read
  valkey_fresh disk && valkey_fill "$READ_RECORDS" && stop_server TERM
  compare "catch-up reads, per server CPU-second" reads
}

topics_work() {
  topics_fresh "$1" queue
  RESULT=$(load queue "$DURATION")
  [ "$(topics_count)" = 0 ] || die "jobs are left"
  stop_server KILL
}

valkey_work() {
  valkey_fresh "$1"
  valkey XGROUP CREATE bench g 0 MKSTREAM >/dev/null
  RESULT=$(PORT=$VALKEY_PORT load valkey-queue "$DURATION")
  [ "$(valkey XPENDING bench g | sed -n 1p)" = 0 ] || die "jobs are left"
  stop_server KILL
}

bench_work() {
  peer_table Valkey
  compare "produce, claim and ack in hundreds, \`disk\`" work disk
}

bench_compression() {
  local zstd='"compression":"zstd"'
  peer_table Valkey
  compare "100 a request, \`disk\`, with \`zstd\`" appends disk 100 16 appends "$zstd"
  du -cb "$WORK"/topics/*.data | tail -n 1 | cut -f1 >"$WORK/stored"
  topics_start
  echo "| Bytes on disk for each byte of JSON | $(topics_call "" | jq --slurpfile stored "$WORK/stored" '$stored[0] / .bytes * 1000 | round / 1000') | | |"
  stop_server KILL
  topics_to_read "$zstd"
  valkey_fresh disk && valkey_fill "$READ_RECORDS" && stop_server TERM
  compare "catch-up reads with \`zstd\`, per server CPU-second" reads
}

jetstream_appends() {
  jetstream_fresh
  RESULT=$(PORT=$NATS_PORT load jetstream-append "$2" "$3" "$DURATION")
  stop_server KILL
}

jetstream_reads() {
  jetstream_start
  RESULT=$(PORT=$NATS_PORT load jetstream-read)
  stop_server TERM
}

# JetStream 2.9 has no setting that syncs each write, so only `disk` has a counterpart.
bench_jetstream() {
  local PEER=jetstream
  need_unpacked nats-server || die "nats-server is needed"
  peer_table "JetStream $(nats-server --version | sed 's/.* v//')"
  compare "1 record a request, \`disk\`" appends disk 1 50
  compare "100 a request, \`disk\`" appends disk 100 16
  topics_to_read
  jetstream_fresh && PORT=$NATS_PORT load jetstream-append 100 16 4 >/dev/null && stop_server TERM
  compare "catch-up reads, per server CPU-second" reads
}

streams_appends() {
  streams_fresh "$1"
  PORT=$STREAMS_PORT flood streams-appends "$2" "$3"
  # An offset counts bytes, and each record is stored with a comma.
  streams_call bench -I | grep -qi "^stream-next-offset: 0*_0*$((RECORDS * (${#RECORD} + 1)))" || die "Durable Streams lost records"
  stop_server KILL
}

streams_reads() {
  streams_fresh disk
  DURATION=1 PORT=$STREAMS_PORT flood streams-appends 1000 1 1 "$READ_RECORDS"
  PORT=$STREAMS_PORT flood streams-pages "$RECORDS" 4
  RESULT=$PER_CPU_SECOND
  stop_server KILL
}

bench_streams() {
  local PEER=streams
  peer_table "Durable Streams"
  compare_appends
  topics_to_read
  compare "catch-up reads, per server CPU-second" reads
}
