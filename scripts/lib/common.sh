# shellcheck shell=bash
# What every script starts from: the checkout's folders, messages, and a bounded wait.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
STACK=$ROOT/.stack
# A named stack shares the downloads, and has its own data, processes and logs.
INSTANCE=$STACK${DELTAFAN_STACK_NAME:+/named/$DELTAFAN_STACK_NAME}
# shellcheck disable=SC2034 # Used by the files that are sourced after this one.
DATA=$INSTANCE/data

# The stack's own commands come first, so that psql matches the server. Tools fetched from
# conda-forge come last, so that they never hide the user's.
PATH=$INSTANCE/bin:$STACK/bin:$PATH:${CARGO_HOME:-${HOME:-}/.cargo}/bin:$STACK/tools/bin

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# wait_until SECONDS COMMAND...: fails if COMMAND has not succeeded by then.
wait_until() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.25
  done
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1 </dev/null) && return
  tail -n 20 <<<"$output" >&2
  return 1
}
