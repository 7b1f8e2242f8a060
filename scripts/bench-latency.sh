# shellcheck shell=bash
# The parts of scripts/bench that time one operation.

# medians COMMAND...: runs it for each round, and prints the median of each of its figures.
medians() {
  for _ in $(seq "$ROUNDS"); do "$@"; done >"$WORK/figures"
  tool medians <"$WORK/figures"
}

lone_write() {
  topics_fresh fsync
  (cd "$WORK" && load lone 2000)
  stop_server KILL
}

# paced_write RATE: meanwhile old records are read from the drive, and rewritten without one of its tags.
paced_write() {
  local file
  topics_fresh disk && load fill 2000000 >/dev/null && stop_server TERM
  for file in "$WORK"/topics/*.data; do dd if="$file" iflag=nocache count=0 status=none; done
  topics_start
  topics_call "" --json "$(batch_body 1)" >/dev/null
  load paced "$1" "$DURATION"
  stop_server KILL
}

bench_latency() {
  printf '\n| Latency | |\n|---|---|\n'
  medians lone_write >"$WORK/result"
  awk '{printf "| A lone `fsync` write | %.3f ms: %.2fx a bare write and sync (%.3f ms) plus a round trip (%.3f ms) |\n", $1, $1 / ($2 + $3), $2, $3}' "$WORK/result"
  topics_appends disk 1 50
  medians paced_write $((${RESULT%.*} / 2)) >"$WORK/result"
  awk -v rate="$RESULT" '{printf "| `disk` writes at %.0fk a second, beside a cold scan and a rewrite | Median %.2f ms, p99 %.2f ms, slowest %.1f ms |\n", rate / 2000, $1, $2, $3}' "$WORK/result"
}

# Valkey Streams has no delete by tag, so this part has no peer.
bench_deletes() {
  local tag times=() slowest=() writer
  printf '\n| Deleting one tag among 10 million records | Delete | Slowest append meanwhile |\n|---|---|---|\n'
  topics_fresh disk && load fill "$RETAINED_RECORDS" >/dev/null && stop_server TERM
  for tag in $(seq "$ROUNDS"); do
    topics_start
    topics_call "" --json "$(batch_body 1)" >/dev/null
    DURATION=1 flood appends 1 1 &
    writer=$!
    sleep 0.3
    topics_call /delete --json "{\"match\":\"tenant-$((tag * 97))\"}" >"$WORK/deleted"
    wait $writer
    [ "$(jq .deleted "$WORK/deleted")" = 10000 ] || die "a wrong delete: $(cat "$WORK/deleted")"
    times+=("$(jq .performance.server_total_ms "$WORK/deleted")")
    slowest+=("$(cut -d' ' -f5 "$WORK/flood")")
    stop_server TERM
  done
  printf '| 10,000 records, spread evenly | %.0f ms | %.0f ms |\n' "$(tool median "${times[@]}")" "$(tool median "${slowest[@]}")"
}

# claim_and_ack WAITING: prints the microseconds that the engine spends on one claim and one ack.
# Each round also adds a job, so that the backlog stays as it is.
claim_and_ack() {
  local first seq url
  first=$(topics_call "" | jq .earliest_seq) url=$(topics_url)
  for seq in $(seq "$first" $((first + 1999))); do
    printf 'next\nurl = %s\njson = %s\n' "$url" "{\"records\":[{\"data\":$RECORD}]}" \
      "$url/claim" '{"node":"w"}' "$url/ack" "{\"node\":\"w\",\"seqs\":[$seq]}"
  done | sed 1d | curl -sS --config - >"$WORK/replies"
  if [ "$(jq -s 'map(.acked) | add' "$WORK/replies")" != 2000 ] || [ "$(topics_count)" != "$1" ]; then
    die "jobs went astray"
  fi
  jq -s 'map(select(.claimed or .acked) | .performance.server_total_ms) | add / 2' "$WORK/replies"
}

# Valkey is not the yardstick here: the figure is how little the backlog matters.
bench_queues() {
  local waiting times
  printf '\n| Jobs waiting | One claim and one ack, inside the engine |\n|---|---|\n'
  for waiting in 10 "$RETAINED_RECORDS"; do
    topics_fresh disk queue
    if [ "$waiting" = 10 ]; then topics_call "" --json "$(batch_body 10)" >/dev/null; else topics_fill "$waiting"; fi
    stop_server TERM
    topics_start
    times=()
    for _ in $(seq "$ROUNDS"); do times+=("$(claim_and_ack "$waiting")"); done
    printf '| %s | %.0f µs |\n' "$waiting" "$(tool median "${times[@]}")"
    stop_server KILL
  done
}

# Valkey's ids are times and its entries are in memory, so it has nothing to find.
bench_times() {
  local seq ts times=() moments=()
  printf '\n| Finding a time among 10 million records | Median | Slowest |\n|---|---|---|\n'
  topics_fresh disk && topics_fill "$RETAINED_RECORDS"
  for seq in $(seq 50000 100000 "$RETAINED_RECORDS"); do
    moments+=("$(topics_call /diff --json "{\"from_seq\":$seq,\"limit\":1}" | jq '.records[0]."$ts"')")
  done
  stop_server TERM
  topics_start
  for ts in "${moments[@]}"; do
    topics_call /diff --json "{\"from_ts\":$ts,\"limit\":1}" >"$WORK/found"
    [ "$(jq '.records[0]."$ts"' "$WORK/found")" = "$ts" ] || die "a wrong record: $(cat "$WORK/found")"
    times+=("$(jq .performance.server_total_ms "$WORK/found")")
  done
  printf '| %s times, evenly spread | %.2f ms | %.2f ms |\n' ${#times[@]} "$(tool median "${times[@]}")" \
    "$(tool highest "${times[@]}")"
  stop_server KILL
}

# Each topic has a record and a group.
bench_scrape() {
  topics_fresh disk
  topics_call '[1-9999]' --json "$(batch_body 1)" --parallel --no-progress-meter >/dev/null
  topics_call '{,1}/groups/g' -X PUT >/dev/null
  topics_call '[2-9999]/groups/g' -X PUT --parallel --no-progress-meter >/dev/null
  [ "$(metric topics_topics) $(metric topics_groups)" = "10000 10000" ] || die "a wrong count of topics"
  medians curl -sSf -o /dev/null -w '%{time_total} %{size_download}\n' "http://127.0.0.1:$(cat "$WORK/port")/v0/metrics" >"$WORK/result"
  awk '{printf "\n| A scrape | |\n|---|---|\n| 10,000 topics and 10,000 groups | %.0f ms, %.1f MiB |\n", $1 * 1000, $2 / 2^20}' "$WORK/result"
  stop_server KILL
}
