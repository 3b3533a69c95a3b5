# shellcheck shell=bash
# The demo's databases, connector and processes, and their removal.

SOURCE_DATABASE=demo_payments
REPLICA_DATABASE=demo_replica

# sql DATABASE PSQL_ARGUMENT...
sql() {
  PGCONNECT_TIMEOUT=10 PGOPTIONS='-c statement_timeout=60s -c client_min_messages=warning' \
    psql --no-psqlrc --quiet --set ON_ERROR_STOP=1 --pset pager=off \
    --dbname "${POSTGRES_URL%/*}/$1" "${@:2}" </dev/null
}

# connect_api METHOD PATH CURL_ARGUMENT...
connect_api() {
  curl --silent --show-error --fail-with-body --noproxy '*' --max-time 60 --request "$1" \
    --header 'Content-Type: application/json' "${@:3}" "$CONNECT_URL$2"
}

connector_is() {
  connect_api GET /connectors/demo/status 2>/dev/null | jq -e "$1" &>/dev/null
}

create_source() {
  sql postgres -c "create database $SOURCE_DATABASE"
  sql "$SOURCE_DATABASE" --file "$ROOT/config/demo.sql"
}

register_connector() {
  local definition
  # The file names the database and Kafka as the containers see it.
  definition=$(jq --arg port "$POSTGRES_PORT" --arg brokers "127.0.0.1:$KAFKA_PORT" \
    '.config += {"database.hostname": "127.0.0.1", "database.port": $port,
                 "signal.kafka.bootstrap.servers": $brokers}' \
    "$ROOT/config/connector.json")
  quietly connect_api POST /connectors --data "$definition" || die "Connect refused the connector"
  wait_until 120 debezium_streams || die "Debezium did not start; see $(process_log connect)"
}

# Until the snapshot is over, a new payment could arrive as a part of it.
debezium_streams() {
  if connector_is '.tasks[0].state == "FAILED"'; then
    die "Debezium failed; see $(process_log connect)"
  fi
  [[ -n $(sql postgres -Atc "select 1 from pg_replication_slots
    join pg_stat_replication on pid = active_pid where slot_name = 'demo' and state = 'streaming'") ]]
}

# Connect keeps a deleted connector's position, and the next one of that name would resume there.
remove_connector() {
  connect_api GET /connectors/demo &>/dev/null || return 0
  quietly connect_api PUT /connectors/demo/stop &&
    wait_until 60 connector_is '.connector.state == "STOPPED" and .tasks == []' &&
    quietly connect_api DELETE /connectors/demo/offsets &&
    quietly connect_api DELETE /connectors/demo
}

# Kafka drops the groups' offsets with their topic.
remove_topics() {
  quietly "${JAVA[@]}" org.apache.kafka.tools.TopicCommand --bootstrap-server "$KAFKA_BROKERS" \
    --delete --if-exists --topic 'dbserver1\.public\.transaction|demo\.dead-letter.*'
}

# The slot goes with its database, but only once Debezium has let go of it.
remove_databases() {
  wait_until 30 slot_is_free &&
    sql postgres -c "drop database if exists $SOURCE_DATABASE with (force)" \
      -c "drop database if exists $REPLICA_DATABASE with (force)"
}

slot_is_free() {
  [[ -z $(sql postgres -Atc "select 1 from pg_replication_slots where slot_name = 'demo' and active") ]]
}

remove_queue() {
  local output
  output=$(rabbitmqctl --timeout 60 delete_queue demo.fraud 2>&1 </dev/null) && return
  [[ $output == *"not found"* ]] || { say "$output" && return 1; }
}

# The mark outlives a run that was killed, and tells the next one to clear up first.
DEMO_MARK=$DATA/demo
# What config/demo.toml needs, for commands beside a demo that is kept running.
DEMO_VARIABLES=$DATA/demo.env

remove_demo() {
  stop_demo_processes
  rm -f "$DEMO_VARIABLES"
  [[ -f $DEMO_MARK ]] || return 0
  if [[ -n ${CONNECT_URL:-} ]]; then
    remove_connector && remove_topics || return 1
  fi
  remove_databases && remove_queue && rm "$DEMO_MARK"
}

# Tests on this stack may have used the topic's name too, so it is removed even without the mark.
begin_demo() {
  if [[ ! -f $DEMO_MARK && -n ${CONNECT_URL:-} ]]; then remove_topics; fi
  remove_demo || die "an earlier demo could not be cleared away; run scripts/stack down"
  touch "$DEMO_MARK"
  sql postgres -c "create database $REPLICA_DATABASE"
}

# start_webhook UNKNOWN_CUSTOMER...
start_webhook() {
  require_free_ports "$DEMO_WEBHOOK_PORT"
  process_start demo-webhook "$RECEIVER" webhook "127.0.0.1:$DEMO_WEBHOOK_PORT" "$@"
  process_await demo-webhook grep -q '^listening on ' "$(process_log demo-webhook)"
}

start_deltafan() { process_start demo-deltafan "$DELTAFAN" run --config "$ROOT/config/demo.toml"; }

start_pipeline() {
  WEBHOOK_SECRET=whsec_$(head -c 24 /dev/urandom | base64)
  ADMIN_TOKEN=$(head -c 16 /dev/urandom | od -An -tx1 | tr -d ' \n')
  export WEBHOOK_SECRET ADMIN_TOKEN
  export WEBHOOK_URL=http://127.0.0.1:$DEMO_WEBHOOK_PORT/payments
  export REPLICA_URL=${POSTGRES_URL%/*}/$REPLICA_DATABASE
  export ADMIN_LISTEN=127.0.0.1:0

  start_webhook unknown
  process_start demo-queue "$RECEIVER" queue demo.fraud
  start_deltafan
}
