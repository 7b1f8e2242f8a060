# shellcheck shell=bash
# What the scripts share. Source it; it moves to the root of the repository.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
# Programs from conda-forge go here, each set in its own folder.
TOOLS_DIR=${TOPICS_TOOLS_DIR:-/var/tmp/topics-tools-$(id -u)}

# shellcheck disable=SC2034 # The checks of compatibility read it.
LAST_RELEASE=bbf99af

say() { printf '\n== %s\n' "$*"; }
die() { echo "${0##*/}: $*" >&2; exit 1; }

# need_apt COMMAND:PACKAGE...: installs the Debian packages whose commands are missing.
need_apt() {
  local pair missing=()
  for pair in "$@"; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "please install: ${missing[*]}" >&2
    return 1
  fi
  apt-get update -qq &&
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

need_rust() {
  command -v cargo >/dev/null || die "Rust 1.95 or later is needed; see https://rustup.rs"
  need_apt cc:build-essential
}

# need_unpacked PACKAGE: puts a Debian package's programs on the PATH. Installing it would start a server.
need_unpacked() {
  local prefix=$TOOLS_DIR/$1
  export PATH=$prefix/usr/bin:$prefix/usr/sbin:$PATH
  [ ! -e "$prefix/unpacked" ] || return 0
  command -v apt-get >/dev/null && mkdir -p "$prefix" || return 1
  [ "$(id -u)" != 0 ] || apt-get update -qq
  (cd "$prefix" && apt-get download -qq -o APT::Sandbox::User=root "$1" && dpkg -x ./*.deb . && rm ./*.deb && touch unpacked)
}

# need_conda FOLDER PACKAGE...: installs conda-forge packages there, and puts them on the PATH.
need_conda() {
  local prefix=$TOOLS_DIR/$1
  shift
  export PATH=$prefix/bin:$PATH
  [ "$(cat "$prefix/installed" 2>/dev/null)" != "$*" ] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is needed to install $*. Get it with:  bash <(curl -L https://micro.mamba.pm)" >&2
    echo "or another way from https://mamba.readthedocs.io, and run this again in a new shell." >&2
    return 1
  fi
  rm -rf "$prefix"
  micromamba create -y -q -p "$prefix" -c conda-forge "$@" >&2 && echo "$*" >"$prefix/installed"
}

# wait_for SECONDS WHAT COMMAND...
wait_for() {
  local deadline=$((SECONDS + $1)) what=$2 said
  shift 2
  until said=$("$@" 2>&1); do
    [ $SECONDS -lt $deadline ] || die "gave up waiting for $what: $said"
    sleep 0.2
  done
}

# wait_for_webhook KUBECTL: a ready pod is not yet a reachable webhook, since the Service's route to it comes a moment later.
wait_for_webhook() {
  wait_for 60 "the webhook" "$1" run probe --image busybox --labels topics.dev/inject=true --dry-run=server
}
