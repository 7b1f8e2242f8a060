# shellcheck shell=bash
# The part of scripts/bench that gives the engine an archive in SeaweedFS, behind a proxy that adds
# 30 ms to each round trip. Those two share the load's core. The yardstick is the same engine with no archive.

S3_PORT=${BENCH_S3_PORT:-18400} ROUND_TRIP_MS=30 HELPERS=() ARCHIVES=0

s3_start() {
  need_conda seaweedfs seaweedfs
  mkdir "$WORK/s3"
  export AWS_ACCESS_KEY_ID=key AWS_SECRET_ACCESS_KEY=secret AWS_ENDPOINT_URL=http://127.0.0.1:$((S3_PORT + 4))
  (cd "$WORK/s3" && exec weed server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.port.iceberg=0 -s3.port="$S3_PORT" \
    -master.port=$((S3_PORT + 1)) -volume.port=$((S3_PORT + 2)) -filer.port=$((S3_PORT + 3)) -filer.localSocket=filer.sock \
    -s3.localSocket=s3.sock -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=64) >"$WORK/s3.log" 2>&1 &
  HELPERS+=($!)
  "$TARGET_DIR/release/topics-bench" delay $((S3_PORT + 4)) "$S3_PORT" $ROUND_TRIP_MS &
  HELPERS+=($!)
  wait_for 60 "the bucket" curl -sf -X PUT --aws-sigv4 aws:amz:us-east-1:s3 --user key:secret "http://127.0.0.1:$S3_PORT/bench"
}

s3_stop() {
  [ ${#HELPERS[@]} = 0 ] || { kill -KILL "${HELPERS[@]}" && wait "${HELPERS[@]}"; } 2>/dev/null || true
  HELPERS=()
  ! mountpoint -q "$WORK/topics" || umount "$WORK/topics"
  rm -rf "${WORK:?}/s3" "$WORK/volume"
}

new_archive() { export TOPICS_ARCHIVE_URL=s3://bench/$((++ARCHIVES)); }

archived_appends() {
  local failed
  new_archive
  topics_fresh disk
  unset TOPICS_ARCHIVE_URL
  until_serving archive_is_complete
  # The server is slow to take its first objects.
  failed=$(metric topics_archive_failed_requests_total)
  flood appends "$2" "$3"
  [ "$(metric topics_archive_failed_requests_total)" = "$failed" ] || die "requests to the archive failed"
  stop_server KILL
}

archive_row() { printf '| %s | %s |\n' "$@"; }
archive_writes() { curl -sSf "http://127.0.0.1:$(cat "$WORK/port")/v0/metrics" | grep -E '^topics_archive_requests_total.*(put|delete)'; }
archive_is_complete() { [ "$(metric topics_archive_complete)" = 1 ]; }
archive_has_all() { [ "$(metric topics_archive_lag_bytes)" = 0 ]; }

archive_lag_and_awaiting() {
  local figures before
  new_archive
  topics_fresh disk
  read -ra figures <<<"$(load lag 100000 20)"
  archive_row "Lag at 100,000 records a second: p99, highest" "$(printf '%.0f ms, %.0f ms' "${figures[@]}")"
  topics_call "" -X PUT --json '{"durability":"fsync","await_archive":true}' >/dev/null
  read -ra figures <<<"$(cd "$WORK" && load lone 200)"
  archive_row "An awaited append, alone: median" "$(printf '%.0f ms' "${figures[0]}")"
  DURATION=8 flood appends 100 50
  archive_row "Awaited appends of 100 on 50 connections: records a second, median" "$(printf '%.0f, %.0f ms' "$RESULT" "$MEDIAN_MS")"
  sleep 10
  before=$(archive_writes)
  sleep 20
  archive_row "Writes by an idle engine, in 20 s" "$([ "$(archive_writes)" = "$before" ] && echo none || echo some)"
  stop_server KILL
}

small_volume() {
  ! mountpoint -q "$WORK/topics" || umount "$WORK/topics"
  fresh_directory topics
  rm -f "$WORK/volume" && truncate -s 1G "$WORK/volume" && mkfs.ext4 -q -m 0 "$WORK/volume"
  mount -o loop "$WORK/volume" "$WORK/topics"
}

# Kills the engine, and times a successor from its start until it has served the oldest record.
archive_successor() {
  local began
  until_serving archive_has_all
  stop_server KILL
  small_volume
  began=$EPOCHREALTIME
  TOPICS_TAKE_OVER=force topics_start
  [ "$(topics_call /diff --json '{"limit":1}' | jq '.records[0]["$seq"]')" = 1 ] || die "the successor lacks the first record"
  archive_row "A successor is ready, with $1 in the archive" "$(awk "BEGIN {printf \"%.2f s\", $EPOCHREALTIME - $began}")"
}

archive_offloading() {
  local records_in_a_gib=9674000 written
  export TOPICS_ARCHIVE_OFFLOAD_AFTER_MS=0 TOPICS_MEMORY_BYTES=$((768 << 20))
  new_archive
  small_volume
  topics_start
  topics_call "" -X PUT --json '{"durability":"disk"}' >/dev/null
  load write $records_in_a_gib >/dev/null
  # For the failover it is awaited, so that its seqs go on.
  topics_call "" -X PUT --json '{"durability":"fsync","await_archive":true}' >/dev/null
  archive_successor "1 GiB"
  topics_call "" -X PUT --json '{"durability":"disk"}' >/dev/null
  written=$(load write $((9 * records_in_a_gib)))
  archive_row "10 GiB on a volume of 1 GiB: written, read back, peak memory" \
    "$(printf '%.0f MB/s, %.0f MB/s, %s MiB' "$written" "$(load read $((10 * records_in_a_gib)))" "$(peak_mib)")"
  archive_successor "10 GiB"
  stop_server KILL
  unset TOPICS_ARCHIVE_OFFLOAD_AFTER_MS TOPICS_MEMORY_BYTES
}

bench_archive() {
  local with=() without=()
  [ "$(id -u)" = 0 ] || die "the archive's part mounts a small volume, so it needs root"
  need_apt mkfs.ext4:e2fsprogs
  s3_start
  printf '\n| Records a second | With an archive | Without | Ratio |\n|---|---|---|---|\n'
  for _ in $(seq "$ROUNDS"); do
    archived_appends disk 1 50
    with+=("$RESULT")
    topics_appends disk 1 50
    without+=("$RESULT")
  done
  tool row "1 record a request, \`disk\`" "${with[*]}" "${without[*]}"
  printf '\n| With an archive %s ms away | |\n|---|---|\n' $ROUND_TRIP_MS
  archive_lag_and_awaiting
  archive_offloading
  unset TOPICS_ARCHIVE_URL
  s3_stop
}
