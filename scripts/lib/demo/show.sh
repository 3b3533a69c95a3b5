# shellcheck shell=bash
# Waits for what the demo's sinks receive, and prints it.

if [[ -t 1 && -z ${NO_COLOR:-} ]]; then BOLD=$'\e[1m' PLAIN=$'\e[0m'; else BOLD='' PLAIN=''; fi

heading() { printf '\n%s%s%s\n' "$BOLD" "$*" "$PLAIN"; }

# labelled LABEL: prints standard input, indented behind the label.
labelled() { awk -v label="$1" '{ printf "  %-9s %s\n", label, $0 }'; }

# expect WHAT CHECK...
expect() {
  wait_until 90 pipeline_passes "${@:2}" || process_failed demo-deltafan "did not bring $1 in 90 s"
}

pipeline_passes() {
  local name
  for name in demo-deltafan demo-webhook demo-queue; do
    process_runs "$name" || process_failed "$name" "has ended"
  done
  "$@"
}

# log_has COUNT PATTERN NAME
log_has() { (($(grep -cE "$2" "$(process_log "$3")") >= $1)); }

declare -A LINES_SHOWN=()

# show_new_lines LABEL PATTERN NAME
show_new_lines() {
  local lines shown=${LINES_SHOWN[$3]:-0}
  mapfile -t lines < <(grep -E "$2" "$(process_log "$3")")
  printf '%s\n' "${lines[@]:shown}" | labelled "$1"
  LINES_SHOWN[$3]=${#lines[@]}
}

rows() { sql "$1" -Atc 'select * from public.transaction order by id'; }

replica_equals_source() {
  local replica
  # The table is missing until the first change creates it.
  replica=$(rows "$REPLICA_DATABASE" 2>/dev/null) && [[ $replica == "$(rows "$SOURCE_DATABASE")" ]]
}

# show_arrivals N: follows the Nth change into each sink.
show_arrivals() {
  expect "the change to the replica" replica_equals_source
  sql "$REPLICA_DATABASE" -Atc "select string_agg(format('#%s %s %s', id, customer, amount), ', '
    order by id) from public.transaction" | sed 's/^/holds /' | labelled replica

  expect "the change to the queue" log_has "$1" '^received ' demo-queue
  show_new_lines rabbitmq '^received ' demo-queue

  expect "the change to the webhook" log_has "$1" '^(accepted|refused) ' demo-webhook
  show_new_lines webhook '^(accepted|retry|refused) ' demo-webhook
}

dead_letters() { timeout 60 "$DELTAFAN" dead-letters list --config "$ROOT/config/demo.toml"; }

# A letter names its sink; the heading of an empty list does not.
webhook_has_dead_letter() { [[ $(dead_letters 2>/dev/null) == *erp* ]]; }

show_table() {
  sql "$1" --pset footer=off -c 'select * from public.transaction order by id' |
    sed '/^$/d; s/^/  /'
}
