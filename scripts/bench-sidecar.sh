# shellcheck shell=bash disable=SC2034 # scripts/bench reads what is set here.
# The sidecar's part of scripts/bench. The engine runs as the operator runs it, with TLS, a policy
# and tokens. The sidecar shares core 1 with the load, as it shares a pod with its app.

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

# pod_fresh TYPE [SIDECAR_FLAG...]: sets ENGINE_URL and SIDECAR_URL.
pod_fresh() {
  local modulus
  fresh_directory topics
  rm -f "$WORK/port" "$WORK/sidecar.port"
  start_server "$TARGET_DIR/static/topics-engine" --port 0 --port-file "$WORK/port" --data-dir "$WORK/topics" \
    --tls-cert-file "$WORK/engine.crt" --tls-key-file "$WORK/engine.key" --operator-ca-file "$WORK/ca.crt"
  until_serving test -e "$WORK/port"
  ENGINE_URL=https://127.0.0.1:$(cat "$WORK/port")
  until_serving as_operator /v0/volume -X PUT --json '{}'
  until_serving as_operator /v0/topics/bench -X PUT --json "{\"type\": \"$1\"}"
  modulus=$(openssl rsa -in "$WORK/signing.key" -noout -modulus | cut -d= -f2 | basenc --base16 -d | base64url)
  jq -n --arg n "$modulus" --arg url "$ENGINE_URL" '{namespace: "bench", engine: "e", signing_keys: [{kty: "RSA", kid: "1", n: $n, e: "AQAB"}],
    engines: {e: {url: $url, topics: {bench: [{namespace: "bench", allow: ["read", "write"]}]}}}}' | as_operator /v0/policy -X PUT --json @- >/dev/null
  "$TARGET_DIR/static/topics-sidecar" --port 0 --port-file "$WORK/sidecar.port" --ca-file "$WORK/ca.crt" \
    --namespace "$ENGINE_URL=$WORK/token" "${@:2}" 2>"$WORK/sidecar.log" &
  SIDECAR=$!
  until_serving test -e "$WORK/sidecar.port"
  SIDECAR_URL=http://127.0.0.1:$(cat "$WORK/sidecar.port")
}

sidecar_mib() { awk '/^VmRSS/ {printf "%.1f", $2 / 1024}' "/proc/$SIDECAR/status"; }

# pod_appends direct|sidecar BATCH CONNECTIONS: sets RESULT, MEDIAN_MS, and the sidecar's MIB afterwards.
pod_appends() {
  local url
  pod_fresh log
  append_script "$2"
  printf 'function done(_, latency) print("median", latency:percentile(50) / 1000) end\n' >>"$WORK/load.lua"
  url=$SIDECAR_URL
  if [ "$1" = direct ]; then
    url=$ENGINE_URL
    printf 'wrk.headers.Authorization = "Bearer %s"\n' "$(cat "$WORK/token")" >>"$WORK/load.lua"
  fi
  run_wrk_at "$3" "$url/v0/topics/bench?return_seqs=false"
  RESULT=$(awk "BEGIN {print $RATE * $2}") MEDIAN_MS=$(awk '$1 == "median" {print $2}' <<<"$REPORT") MIB=$(sidecar_mib)
  [ "$(as_operator /v0/topics/bench | jq .count)" -ge $((REQUESTS * $2)) ] || die "topics lost acknowledged records"
  stop_server KILL
}

bench_sidecar() {
  local through=() direct=() through_ms=() direct_ms=() idle=() busy=()
  need_apt openssl:openssl
  make_credentials
  for _ in $(seq "$ROUNDS"); do
    pod_appends sidecar 100 16
    through+=("$RESULT") busy+=("$MIB")
    pod_appends direct 100 16
    direct+=("$RESULT")
    pod_appends sidecar 1 1
    through_ms+=("$MEDIAN_MS") idle+=("$MIB")
    pod_appends direct 1 1
    direct_ms+=("$MEDIAN_MS")
  done
  printf '\n| | Through the sidecar | Direct | |\n|---|---|---|---|\n'
  print_row "Records a second, 100 a request" "${through[*]}" "${direct[*]}"
  awk -v a="$(median "${through_ms[@]}")" -v b="$(median "${direct_ms[@]}")" \
    'BEGIN {printf "| Median time of one append | %.3f ms | %.3f ms | +%.3f ms |\n", a, b, a - b}'
  echo "| Resident memory, idle after those appends | $(median "${idle[@]}") MiB | | |"
  echo "| Resident memory, after the batches | $(median "${busy[@]}") MiB | | |"
}

has_no_jobs() { [ "$(as_operator /v0/topics/bench | jq .count)" = 0 ]; }

bench_push() {
  local handler_port=16380 figures rates=() medians=() p99s=() peaks=() their_medians=() their_p99s=()
  need_apt openssl:openssl
  make_credentials
  for _ in $(seq "$ROUNDS"); do
    pod_fresh queue --deliver "{\"topic\": \"bench\", \"port\": $handler_port, \"concurrency\": 64}"
    read -ra figures < <(PORT=${SIDECAR_URL##*:} load push $handler_port 100000)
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
  echo "| From append to worker, median and p99 | $(median "${medians[@]}") and $(median "${p99s[@]}") ms |" \
    "$(median "${their_medians[@]}") and $(median "${their_p99s[@]}") ms |"
  printf '| Deliveries a second, 64 at once | %.0f (%s) | |\n' "$(median "${rates[@]}")" "$(spread "${rates[@]}")"
  echo "| The sidecar's peak resident memory | $(median "${peaks[@]}") MiB | |"
}
