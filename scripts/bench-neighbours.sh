# shellcheck shell=bash
# The part of scripts/bench that puts one topic in trouble, and times appends to another. The yardsticks
# are the first row, in which nothing else happens, and the syncs of a plain file on the same drive.

engine_call() { curl -sS --fail "http://127.0.0.1:$(cat "$WORK/port")/v0/$1" "${@:2}"; }

# beside LABEL COMMAND...: prints a row for the neighbour's appends while the command runs.
beside() {
  local writer began=$SECONDS
  rm -f "$WORK/stop"
  (cd "$WORK" && load neighbour) >"$WORK/result" &
  writer=$!
  sleep 0.2
  "${@:2}"
  sleep 0.2
  touch "$WORK/stop"
  wait $writer
  awk -v label="$1" -v took=$((SECONDS - began)) '{printf "| %s | %d s | %.1fk | %.0f ms | %.0f ms |\n", label, took, $1 / 1000, $2, $3}' "$WORK/result"
}

# lower_cap RECORDS [QUERY]
lower_cap() {
  topics_call "${2:-}" -X PUT --json '{"cap_records":1000}' >"$WORK/put"
  [ -z "${2:-}" ] || [ "$(jq .would_drop.records "$WORK/put")" = $(($1 - 1000)) ] || die "a wrong price: $(cat "$WORK/put")"
}

delete_tag() { topics_call /delete --json '{"match":"tenant-7"}' >/dev/null; }

# backfill ABOVE: three routers copy the records above that seq.
backfill() {
  local copy
  for copy in a b c; do
    engine_call "routers/$copy" -X PUT --json "{\"source\":\"bench\",\"dest\":\"$copy\",\"from_seq\":$1}" >/dev/null
  done
  until [ "$(engine_call routers | jq '[.routers[].lag] | add')" = 0 ]; do sleep 0.2; done
  for copy in a b c; do engine_call "topics/$copy" -X DELETE >/dev/null; done
}

# Leaves the topic one record over its cap, with a byte of its oldest block flipped if that is asked for.
at_cap() {
  topics_fresh disk && load fill 100000 >/dev/null
  topics_call "" -X PUT --json '{"cap_records":100000}' >/dev/null
  stop_server TERM
  if [ "$1" = damaged ]; then
    printf '\377' | dd of="$(find "$WORK/topics" -name '*.data' | sort | sed -n 1p)" bs=1 seek=2000 conv=notrunc status=none
  fi
  topics_start
  topics_call "" --json "$(batch_body 1)" >/dev/null
}

# trouble_beside CLASS MILLIONS
trouble_beside() {
  local class=$1 millions=$2
  topics_fresh disk && load fill $((millions * 1000000)) 200 >/dev/null
  engine_call topics/neighbour -X PUT --json "{\"durability\":\"$class\",\"cap_records\":1000}" >/dev/null
  sync -f "$WORK"
  beside "Nothing, with $millions million records (\`$class\`)" sleep 2
  beside "Three routers backfill 5 million" backfill $(((millions - 5) * 1000000))
  beside "A delete of one of 200 tags" delete_tag
  beside "Then a dry run of a lower cap" lower_cap $((millions * 995000)) '?dry_run=true'
  stop_server TERM && topics_start
  beside "The lower cap itself, after a restart" lower_cap $((millions * 995000))
  [ "$(topics_count)" = 1000 ] || die "the cap does not hold"
  stop_server KILL
}

bench_neighbours() {
  local millions class state
  printf '\n| Meanwhile, on another topic | It takes | Appends a second | Slowest append | Slowest sync of a plain file |\n|---|---|---|---|---|\n'
  for millions in 10 40; do
    for class in fsync disk; do trouble_beside $class $millions; done
  done
  for state in sound damaged; do
    at_cap $state
    beside "Reads of a capped topic whose oldest block is $state" flood newest 1 1
    stop_server KILL
  done
}
