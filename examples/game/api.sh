# shellcheck shell=bash
set -euo pipefail
TOPICS_URL=${TOPICS_URL:-http://127.0.0.1:4000}

get() { curl -sS --fail-with-body --noproxy '*' "$TOPICS_URL/v0/topics/$1" "${@:2}"; }
post() { get "$1" -H 'Content-Type: application/json' -d "$2"; }
