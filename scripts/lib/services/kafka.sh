# shellcheck shell=bash
# Apache Kafka: one node that is both broker and controller.

kafka_start() {
  local config=$DATA/kafka.properties
  require_free_ports "$KAFKA_PORT" "$CONTROLLER_PORT"
  # It is written once, so that a restart keeps what the first start was given. Of two lines with one key, the later
  # counts.
  [[ -f $config ]] || { render kafka.properties && echo "${DELTAFAN_STACK_KAFKA_PROPERTIES:-}"; } >"$config"
  if [[ ! -f $DATA/kafka/meta.properties ]]; then
    # Any 16 bytes in URL-safe base64 make a cluster id.
    quietly "${JAVA[@]}" kafka.tools.StorageTool format --config "$config" \
      --cluster-id ZGVsdGFmYW4tc3RhY2stMQ || die "could not format Kafka's storage"
  fi
  process_start kafka "${JAVA[@]}" kafka.Kafka "$config"
}

# The port opens before the broker serves requests.
kafka_ready() { grep -q 'Kafka Server started' "$(process_log kafka)"; }

kafka_crash() { process_stop kafka KILL; }

kafka_stop() { process_stop kafka; }
