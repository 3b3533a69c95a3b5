# shellcheck shell=bash
# What only `up apicurio` fetches and starts:
#   apicurio           Apicurio's schema registry, which keeps its schemas in memory
#   apicurio-connect   a Connect worker with Debezium's PostgreSQL connector and Apicurio's converters

APICURIO_HOME=$STACK/apicurio-$APICURIO_VERSION

apicurio_is_set_up() { [[ -f $DATA/apicurio.port ]]; }

apicurio_port() { cat "$DATA/apicurio.port"; }

apicurio_url() { echo "http://127.0.0.1:$(apicurio_port)"; }

apicurio-connect_url() { echo "http://127.0.0.1:$(($(apicurio_port) + 1))"; }

apicurio_install() {
  local partial=$APICURIO_HOME.partial
  if [[ -d $APICURIO_HOME ]]; then return; fi
  say "fetching Apicurio $APICURIO_VERSION with Maven"
  rm -rf "$partial"
  mkdir -p "$partial"
  (cd "$partial" && quietly mvn --batch-mode --quiet "-DoutputDirectory=$partial" \
    "-Dartifact=io.apicurio:apicurio-registry-app:$APICURIO_VERSION:tar.gz:all" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy) || die "Apicurio's server cannot be had"
  tar -xzf "$partial"/*.tar.gz -C "$partial"
  rm "$partial"/*.tar.gz
  mv "$partial" "$APICURIO_HOME"
}

apicurio_set_up() {
  apicurio_install
  install_plugin apicurio "io.apicurio:apicurio-registry-utils-converter:$APICURIO_CONVERTER_VERSION"
  reserve_ports apicurio
}

apicurio_start() {
  require_free_ports "$(apicurio_port)"
  process_start apicurio java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true \
    -Dquarkus.http.host=127.0.0.1 "-Dquarkus.http.port=$(apicurio_port)" \
    -jar "$APICURIO_HOME/apicurio-registry-app-$APICURIO_VERSION-runner.jar"
}

apicurio_ready() { curl -fs --noproxy '*' --max-time 15 -o /dev/null "$(apicurio_url)/health/ready"; }

apicurio_crash() { process_stop apicurio KILL; }

apicurio_stop() { process_stop apicurio; }

apicurio-connect_start() {
  local WORKER_PORT=$(($(apicurio_port) + 1))
  require_free_ports "$WORKER_PORT"
  # Of two lines with one key, the later counts.
  { render connect.properties && render apicurio.properties; } >"$DATA/apicurio-connect.properties"
  process_start apicurio-connect "${JAVA[@]}" org.apache.kafka.connect.cli.ConnectDistributed \
    "$DATA/apicurio-connect.properties"
}

apicurio-connect_ready() { curl -fs --noproxy '*' --max-time 15 -o /dev/null "$(apicurio-connect_url)/health"; }

apicurio-connect_crash() { process_stop apicurio-connect KILL; }

apicurio-connect_stop() { process_stop apicurio-connect; }
