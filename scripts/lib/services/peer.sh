# shellcheck shell=bash
# What scripts/bench compares with: Debezium's JDBC sink, in a Connect worker of its own so that its
# CPU time and memory can be told apart. `up` neither fetches nor starts it.

PEER_PLUGINS=$STACK/peer

# Those of connect-distributed.sh and kafka-run-class.sh.
PEER_JAVA_OPTS=("-Xms${DELTAFAN_PEER_HEAP:-256M}" "-Xmx${DELTAFAN_PEER_HEAP:-2G}" -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20
  -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15
  -Djava.awt.headless=true)

peer_install() {
  local scene=$ROOT/scripts/stack.d/bench partial=$PEER_PLUGINS.partial wanted
  wanted="$PEER_VERSION $(cksum <"$scene/pom.xml")"
  if [[ -f $PEER_PLUGINS/stamp && $(<"$PEER_PLUGINS/stamp") == "$wanted" ]]; then return; fi

  have javac || apt_install default-jdk-headless
  say "fetching Debezium's JDBC sink $PEER_VERSION with Maven"
  rm -rf "$partial"
  quietly mvn --batch-mode --quiet --file "$scene/pom.xml" "-Dpeer.version=$PEER_VERSION" \
    -DincludeScope=runtime "-DoutputDirectory=$partial/jdbc" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies ||
    die "the JDBC sink's jars cannot be had"
  javac -d "$partial/classes" "$scene/AgroalConnectionProvider.java"
  jar --create --file "$partial/jdbc/default-pool-name.jar" -C "$partial/classes" .
  rm -rf "$partial/classes" "$PEER_PLUGINS"
  echo "$wanted" >"$partial/stamp"
  mv "$partial" "$PEER_PLUGINS"
}

peer_start() {
  require_free_ports "$PEER_PORT"
  peer_install
  # Of two lines with one key, the later counts.
  { render connect.properties && render bench/peer.properties; } >"$DATA/peer.properties"
  process_start peer java "${PEER_JAVA_OPTS[@]}" "${JAVA_KAFKA_OPTS[@]}" \
    org.apache.kafka.connect.cli.ConnectDistributed "$DATA/peer.properties"
}

peer_ready() { curl -fs --noproxy '*' --max-time 15 -o /dev/null "http://127.0.0.1:$PEER_PORT/health"; }

peer_crash() { process_stop peer KILL; }

peer_stop() { process_stop peer; }
