# shellcheck shell=bash disable=SC2016,SC2034 # The quoted $1 are awk's, and scripts/bench reads RESULT.
# The part of scripts/bench on tags, order and scheduled jobs. Each figure is taken with one million
# records and with ten million, to show how it grows.

TAGS=1000000

resident_bytes() { awk '/^VmRSS/ {print $2 * 1024}' "/proc/$SERVER/status"; }
queue_fresh() { topics_fresh disk queue "$1"; }

# figures LABEL AWK-ARGUMENTS-OF-PRINTF: prints a row from the numbers on standard input.
figures() { awk -v label="$1" "{printf \"| %s | \", label; printf $2; print \" |\"}"; }

# bytes_for_each LABEL BYTES-BEFORE COUNT
bytes_for_each() { echo "$(resident_bytes) $2 $3" | figures "$1" '"%.1f bytes", ($1 - $2) / $3'; }

tags_on_a_log() {
  topics_fresh disk && load fill-tagged "$1" $TAGS >/dev/null
  load find $TAGS $(($1 / TAGS)) | figures "One tag's records; its newest" '"median %.1f ms, slowest %.1f; median %.1f ms, slowest %.1f", $1, $2, $3, $4'
  load expect 1 | figures "Appends with \`expect\` on a new tag, in the first second" '"%.1fk a second", $3 / 1000'
  sleep 12
  load expect "$DURATION" | figures "Appends: plain; with \`expect\` on a known tag; on a new tag" \
    '"%.0fk a second; %.0fk (%.2fx); %.1fk (%.2fx)", $1 / 1000, $2 / 1000, $2 / $1, $3 / 1000, $3 / $1'
  stop_server KILL
}

topics_ordered() {
  topics_start
  RESULT=$(load queue "$DURATION" 10000)
  [ "$(topics_count)" = "$2" ] || die "the backlog has changed its length"
  stop_server TERM
}

valkey_ordered() { valkey_work "$1"; }

# behind_a_backlog SETTING COUNT: all jobs have one tag, and the first of them is out.
behind_a_backlog() {
  local before
  queue_fresh "\"$1\":true,\"leases_durable\":true"
  load fill-tagged 1 1 >/dev/null
  topics_call /claim --json '{"node":"w","lease_ms":3600000}' >/dev/null
  load fill-tagged "$2" 1 >/dev/null
  sleep 4
  load newcomer | figures "\`$1\`: a claim behind the backlog" '"first %.1f ms, median %.2f, slowest %.1f", $1, $2, $3'
  topics_call /delete --json '{"match":["tag","Glob","new-*"]}' >/dev/null
  stop_server TERM && topics_start
  before=$(resident_bytes)
  load newcomer | figures "The same, as the first request after a restart" '"%.0f ms", $1'
  bytes_for_each "Memory for each waiting job" "$before" "$2"
  stop_server KILL
}

scheduled_jobs() {
  local before began
  topics_fresh disk queue
  before=$(resident_bytes)
  load fill-scheduled "$1" >/dev/null && load soon >/dev/null && sleep 0.3
  stop_server KILL
  began=$EPOCHREALTIME
  topics_start
  # The first claim tells of the crash, and has to find the nearest times.
  topics_call /claim --json '{"node":"w"}' >/dev/null
  echo "$began $EPOCHREALTIME" | figures "Scheduled jobs: from a start after SIGKILL to the first claim" '"%.2f s", $2 - $1'
  load lateness | figures "From a job's time until a worker has it" '"median %.0f ms, slowest %.0f", $1, $2'
  stop_server TERM && topics_start
  topics_call /claim --json '{"node":"w"}' >/dev/null
  bytes_for_each "Memory for each scheduled job" "$before" "$1"
  stop_server KILL
}

bench_tags() {
  local count
  for count in 1000000 10000000; do
    printf '\n| With %d records | |\n|---|---|\n' $count
    tags_on_a_log $count
    behind_a_backlog ordered $count
    behind_a_backlog fair $count
    scheduled_jobs $count
    queue_fresh '"ordered":true' && load fill-tagged $count 10000 >/dev/null && stop_server TERM
    peer_table Valkey
    compare "produce, claim and ack, \`ordered\`" ordered disk $count
  done
}
