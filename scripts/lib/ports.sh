# shellcheck shell=bash disable=SC2034
# The stack's ports: a block from one base, kept with the data until `down`.

# Below the ephemeral range, where an outgoing connection could take a stopped service's port.
DEFAULT_PORT_BASE=27450
FURTHER_PORT_BASE=28450

set_ports() {
  KAFKA_PORT=$1
  CONTROLLER_PORT=$(($1 + 1))
  CONNECT_PORT=$(($1 + 2))
  POSTGRES_PORT=$(($1 + 3))
  AMQP_PORT=$(($1 + 4))
  ERLANG_PORT=$(($1 + 5))
  EPMD_PORT=$(($1 + 6))
  DEMO_WEBHOOK_PORT=$(($1 + 7))
  # The demo and the benchmark never share a stack.
  PEER_PORT=$DEMO_WEBHOOK_PORT
}

# Asks the kernel, since a trial connection would disturb whoever listens there.
port_is_taken() {
  grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") [0-9A-F:]+ 0A " /proc/net/tcp /proc/net/tcp6
}

require_free_ports() {
  local port
  for port; do
    if port_is_taken "$port"; then
      die "port $port is in use; free it, or run scripts/stack down and then up to move the stack"
    fi
  done
}

block_is_free() {
  local port
  for ((port = $1; port <= $1 + 7; port++)); do
    if port_is_taken "$port"; then return 1; fi
  done
}

load_ports() {
  [[ -f $DATA/port ]] || die "the stack is not up; run scripts/stack up"
  set_ports "$(<"$DATA/port")"
}

choose_ports() {
  local base=${DELTAFAN_STACK_PORT:-}
  if [[ -f $DATA/port ]]; then
    [[ -z $base || $base == "$(<"$DATA/port")" ]] ||
      die "the stack has its ports from $(<"$DATA/port"); run scripts/stack down to move it"
  elif [[ -n $base ]]; then
    if [[ ! $base =~ ^[1-9][0-9]{3,4}$ ]] || ((base < 1024 || base > 65528)); then
      die "DELTAFAN_STACK_PORT must be a number from 1024 to 65528"
    fi
    block_is_free "$base" ||
      die "a port from $base to $((base + 7)) is in use; choose another DELTAFAN_STACK_PORT"
    echo "$base" >"$DATA/port"
  else
    # Moving on to the next block lets several checkouts run a stack each.
    base=$DEFAULT_PORT_BASE
    until block_is_free "$base"; do
      ((base += 10, base < DEFAULT_PORT_BASE + 200)) || die "no free ports; set DELTAFAN_STACK_PORT"
    done
    echo "$base" >"$DATA/port"
  fi
  load_ports
}

# reserve_ports NAME: a further block, for services that are started on demand.
reserve_ports() {
  local base=$FURTHER_PORT_BASE
  if [[ -f $DATA/$1.port ]]; then return; fi
  until block_is_free "$base" && ! grep -qsx "$base" "$DATA"/*.port; do
    ((base += 10, base < FURTHER_PORT_BASE + 200)) || die "no free ports for $1"
  done
  echo "$base" >"$DATA/$1.port"
}
