# shellcheck shell=bash
# A demo that is kept running, and the faults that its webhook can be given.

# Bounded, so that a demo which is forgotten does not fill the disk.
TRICKLE_HOURS=2

write_variables() {
  local name
  (
    umask 077
    for name in KAFKA_BROKERS AMQP_URL REPLICA_URL WEBHOOK_URL WEBHOOK_SECRET ADMIN_LISTEN ADMIN_TOKEN; do
      printf 'export %s=%q\n' "$name" "${!name}"
    done >"$DEMO_VARIABLES"
  )
  # shellcheck disable=SC2016 # The user's shell expands it.
  printf 'export PATH=%q:"$PATH"\n' "$(dirname "$DELTAFAN")" >>"$DEMO_VARIABLES"
}

load_variables() {
  [[ -f $DEMO_VARIABLES ]] || die "no demo is kept running; start one with scripts/demo --keep"
  # shellcheck source=/dev/null
  source "$DEMO_VARIABLES"
}

# from_here PATH: a path in the checkout, as it is typed where the script was called.
from_here() { printf '%q' "$(realpath --relative-base="$CALLED_FROM" "$1")"; }

# suggest COMMAND PURPOSE
suggest() { printf '  %-21s # %s\n' "$1" "$2"; }

keep_running() {
  process_runs demo-deltafan || start_deltafan
  expect "up its console" log_has 1 'admin listener: http://' demo-deltafan
  # The system chose the port.
  ADMIN_LISTEN=$(sed -nE 's|.*admin listener: http://([^/]+)/.*|\1|p' "$(process_log demo-deltafan)")
  write_variables

  if [[ -n ${DELTAFAN_EMBEDDED_BROKER:-} ]]; then
    heading "The pipeline keeps running. Without Debezium no new change arrives, so a broken webhook goes unnoticed."
  else
    process_start demo-payments timeout "${TRICKLE_HOURS}h" psql --no-psqlrc --quiet --set ON_ERROR_STOP=1 \
      --dbname "${POSTGRES_URL%/*}/$SOURCE_DATABASE" --file "$ROOT/scripts/lib/demo/trickle.sql"
    heading "The pipeline keeps running, with a few payments a second for $TRICKLE_HOURS hours"
  fi
  show_commands
}

show_commands() {
  local demo config
  demo=$(from_here "$ROOT/scripts")/demo
  config=$(from_here "$ROOT/config/demo.toml")
  labelled console <<<"http://$ADMIN_LISTEN/"
  labelled token <<<"$ADMIN_TOKEN"

  heading "Break the webhook, and mend it"
  suggest "$demo break" "an outage: the sink waits, and its lag grows"
  suggest "$demo refuse" "it refuses one customer's payments, which become dead letters"
  suggest "$demo mend" "it takes every payment, so a replay succeeds"

  heading "See why, and replay, in the console or here"
  printf '  %s\n' "source $(from_here "$DEMO_VARIABLES")" \
    "deltafan status --config $config" \
    "deltafan dead-letters list --config $config" \
    "deltafan dead-letters replay --all --config $config"

  heading "Stop"
  suggest "$demo stop" "the demo, and delete its data"
  suggest "$(from_here "$ROOT/scripts/stack") down" "the demo, Kafka and the other services"
}

# set_webhook break|refuse|mend
set_webhook() {
  process_stop demo-webhook
  case $1 in
    break)
      echo "The webhook is down. The sink erp waits for it, while the other two go on."
      ;;
    refuse)
      start_webhook unknown grace
      echo "The webhook answers 422 to the payments of grace. They become dead letters, and the others go on."
      ;;
    mend)
      start_webhook
      echo "The webhook takes every payment. The sink erp catches up by itself; its dead letters need a replay."
      ;;
  esac
}
