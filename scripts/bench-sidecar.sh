# shellcheck shell=bash disable=SC2016,SC2034 # The quoted $1 are awk's, and scripts/bench reads what is set here.
# The sidecar's part of scripts/bench. The engine runs as the operator runs it, with TLS, a policy
# and tokens. The sidecar shares the engine's core, unless SIDECAR_CORE says otherwise.

base64url() { basenc --base64url -w0 | tr -d =; }

# issue NAME PURPOSE: a certificate for 127.0.0.1.
issue() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" -CA "$WORK/ca.crt" -CAkey "$WORK/ca.key" \
    -addext basicConstraints=CA:FALSE -addext "extendedKeyUsage=$2" -addext subjectAltName=IP:127.0.0.1 \
    -keyout "$WORK/$1.key" -out "$WORK/$1.crt" 2>/dev/null
}

make_credentials() {
  local claims signed
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout "$WORK/ca.key" -out "$WORK/ca.crt" 2>/dev/null
  issue engine serverAuth
  issue operator clientAuth
  openssl genrsa -out "$WORK/signing.key" 2048
  # Padded to the size of a pod's token.
  claims=$(jq -cn '{sub: "system:serviceaccount:bench:app", aud: "topics.dev/bench", exp: (now + 3600 | floor), pod: ("x" * 450)}')
  signed=$(printf '{"alg":"RS256","kid":"1"}' | base64url).$(printf %s "$claims" | base64url)
  echo "$signed.$(printf %s "$signed" | openssl dgst -sha256 -sign "$WORK/signing.key" | base64url)" >"$WORK/token"
}

as_operator() { curl -sS --fail --cacert "$WORK/ca.crt" --cert "$WORK/operator.crt" --key "$WORK/operator.key" "$ENGINE_URL$1" "${@:2}"; }

# pod_fresh CONFIG [SIDECAR_FLAG...]: sets ENGINE_URL and SIDECAR_PORT.
pod_fresh() {
  local modulus
  fresh_directory topics
  rm -f "$WORK/port" "$WORK/sidecar.port"
  start_server "$TARGET_DIR/static/topics-engine" --port 0 --port-file "$WORK/port" --data-dir "$WORK/topics" \
    --tls-cert-file "$WORK/engine.crt" --tls-key-file "$WORK/engine.key" --operator-ca-file "$WORK/ca.crt"
  until_serving test -e "$WORK/port"
  ENGINE_URL=https://127.0.0.1:$(cat "$WORK/port")
  until_serving as_operator /v0/volume -X PUT --json '{}'
  until_serving as_operator /v0/topics/bench -X PUT --json "$1"
  modulus=$(openssl rsa -in "$WORK/signing.key" -noout -modulus | cut -d= -f2 | basenc --base16 -d | base64url)
  jq -n --arg n "$modulus" --arg url "$ENGINE_URL" '{namespace: "bench", engine: "e", signing_keys: [{kty: "RSA", kid: "1", n: $n, e: "AQAB"}],
    engines: {e: {url: $url, topics: {bench: [{namespace: "bench", allow: ["read", "write"]}]}}}}' | as_operator /v0/policy -X PUT --json @- >/dev/null
  taskset -c "${SIDECAR_CORE:-$CORES}" "$TARGET_DIR/static/topics-sidecar" --port 0 --port-file "$WORK/sidecar.port" --ca-file "$WORK/ca.crt" \
    --namespace "$ENGINE_URL=$WORK/token" "${@:2}" 2>"$WORK/sidecar.log" &
  SIDECAR=$!
  until_serving test -e "$WORK/sidecar.port"
  SIDECAR_PORT=$(cat "$WORK/sidecar.port")
}

sidecar_mib() { awk '/^VmRSS/ {printf "%.1f", $2 / 1024}' "/proc/$SIDECAR/status"; }

pod_holds() { [ "$(as_operator /v0/topics/bench | jq .count)" = "$1" ] || die "topics does not hold what it acknowledged"; }

# CLASS BATCH CONNECTIONS. It also sets MIB, the sidecar's memory afterwards.
pod_appends() {
  pod_fresh "{\"durability\":\"$1\"}"
  # A sidecar's first append has it find the topic, and its second opens the channel.
  curl -sS --fail -o /dev/null --json "$(batch_body 1)" "http://127.0.0.1:$SIDECAR_PORT/v0/topics/{bench,bench}"
  sleep 0.1
  PORT=$SIDECAR_PORT flood appends "$2" "$3"
  pod_holds $((RECORDS + 2))
  MIB=$(sidecar_mib)
  stop_server KILL
}

# pod_rows LABEL CLASS BATCH CONNECTIONS
pod_rows() {
  local ours=() theirs=() our_cpu=() their_cpu=()
  for _ in $(seq "$ROUNDS"); do
    pod_appends "${@:2}"
    ours+=("$RESULT") our_cpu+=("$PER_CPU_SECOND")
    valkey_appends "${@:2}"
    theirs+=("$RESULT") their_cpu+=("$PER_CPU_SECOND")
  done
  tool row "$1" "${ours[*]}" "${theirs[*]}"
  tool row "The same, per second of the engine's CPU" "${our_cpu[*]}" "${their_cpu[*]}"
}

lone_append() {
  SIDECAR_CORE=1 pod_appends disk 1 1
  echo -n "$MEDIAN_MS $MIB "
  topics_appends disk 1 1
  echo "$MEDIAN_MS"
}

bench_pod() {
  local class
  peer_table Valkey
  for class in disk fsync; do pod_rows "Through the sidecar, 1 record a request, \`$class\`" $class 1 50; done
  pod_rows "Through the sidecar, 100 a request, \`disk\`" disk 100 16
  printf "\n| The sidecar | |\n|---|---|\n| Resident memory after the batches | %s MiB |\n" "$MIB"
  DURATION=1 medians lone_append |
    figures "A lone append: median, beside a direct one; memory" '"%.3f ms and %.3f ms; %.1f MiB", $1, $3, $2'
}

# lock_share BATCH CONNECTIONS TOGETHER: prints the records a second, the same for each second of the engine's
# CPU, and the microseconds for which an append holds the lock.
lock_share() {
  pod_appends disk "$1" "$2"
  fresh_directory store
  echo "$RESULT $PER_CPU_SECOND $(cd "$WORK" && tool lock "$1" "$3" 2) $1"
}

bench_cores() {
  local shape
  printf "\n| On both cores | Records a second | The engine's CPU for an append | Under the lock | What the lock allows |\n|---|---|---|---|---|\n"
  for shape in "1 50 25" "100 16 1"; do
    # shellcheck disable=SC2086 # It is three arguments.
    on_both_cores medians lock_share $shape | figures "${shape%% *} a request" \
      '"%.0fk | %.2f µs | %.2f µs: %.0f%% | %.0fk a second", $1 / 1e3, 1e6 * $4 / $2, $3, $3 * $2 / $4 / 1e4, 1e3 * $4 / $3'
  done
}

has_no_jobs() { [ "$(as_operator /v0/topics/bench | jq .count)" = 0 ]; }

bench_push() {
  local handler_port=16380 figures rates=() medians=() p99s=() peaks=() their_medians=() their_p99s=()
  for _ in $(seq "$ROUNDS"); do
    SIDECAR_CORE=1 pod_fresh '{"type":"queue"}' --deliver "{\"topic\": \"bench\", \"port\": $handler_port, \"concurrency\": 64}"
    read -ra figures < <(PORT=$SIDECAR_PORT load push $handler_port 100000)
    until_serving has_no_jobs
    rates+=("${figures[0]}") medians+=("${figures[1]}") p99s+=("${figures[2]}")
    peaks+=("$(awk '/^VmHWM/ {printf "%.1f", $2 / 1024}' "/proc/$SIDECAR/status")")
    stop_server KILL
    valkey_fresh disk
    valkey XGROUP CREATE bench g 0 MKSTREAM >/dev/null
    read -ra figures < <(PORT=$VALKEY_PORT load valkey-push)
    their_medians+=("${figures[0]}") their_p99s+=("${figures[1]}")
    stop_server KILL
  done
  printf '\n| | Pushed to a handler | A blocked XREADGROUP on Valkey |\n|---|---|---|\n'
  echo "| From append to worker, median and p99 | $(tool median "${medians[@]}") and $(tool median "${p99s[@]}") ms |" \
    "$(tool median "${their_medians[@]}") and $(tool median "${their_p99s[@]}") ms |"
  echo "| Deliveries a second, 64 at once | $(tool rates "${rates[@]}") | |"
  echo "| The sidecar's peak resident memory | $(tool median "${peaks[@]}") MiB | |"
}
