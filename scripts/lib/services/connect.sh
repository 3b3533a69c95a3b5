# shellcheck shell=bash
# Kafka Connect in distributed mode, with Debezium's PostgreSQL connector as a plugin.

connect_url() { echo "http://127.0.0.1:$CONNECT_PORT"; }

connect_start() {
  require_free_ports "$CONNECT_PORT"
  render connect.properties >"$DATA/connect.properties"
  process_start connect "${JAVA[@]}" org.apache.kafka.connect.cli.ConnectDistributed \
    "$DATA/connect.properties"
}

connect_ready() { curl -fs --noproxy '*' --max-time 15 -o /dev/null "$(connect_url)/health"; }

connect_crash() { process_stop connect KILL; }

connect_stop() { process_stop connect; }
