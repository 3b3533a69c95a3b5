# shellcheck shell=bash
# The stand-in for Kafka and Debezium: librdkafka's mock broker, fed with recorded changes.

embedded_start() {
  local example=(--manifest-path "$ROOT/Cargo.toml" --example embedded_broker)
  # Built first, so that a cold build shows its progress and is not taken for a slow start.
  (cd "$ROOT" && cargo build "${example[@]}") >&2 9>&- || die "could not build the embedded broker"
  process_start embedded env --chdir "$ROOT" cargo run --quiet "${example[@]}"
}

# The broker picks its port. The log also holds the compiler's warnings, if there are any.
embedded_address() { grep -m 1 -E '^[a-z0-9.]+:[0-9]+$' "$(process_log embedded)"; }

embedded_ready() { embedded_address >/dev/null; }

embedded_crash() { process_stop embedded KILL; }

embedded_stop() { process_stop embedded; }
