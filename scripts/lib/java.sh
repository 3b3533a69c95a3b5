# shellcheck shell=bash
# Java and the jars of Kafka, Connect and Debezium.

JARS=$STACK/jars
KAFKA_CLASSPATH="$JARS/kafka/*"

java_is_recent() {
  [[ $(java -version 2>&1) =~ version\ \"([0-9]+) ]] && ((BASH_REMATCH[1] >= 17))
}

# Fails, and does not exit, when the jars cannot be had: the caller has a fallback.
install_jars() {
  local pom=$ROOT/scripts/stack.d/pom.xml wanted missing=() profile
  wanted="$KAFKA_VERSION $DEBEZIUM_VERSION $(cksum <"$pom")"
  if [[ -f $JARS/stamp && $(<"$JARS/stamp") == "$wanted" ]] && have java; then return; fi

  java_is_recent || missing+=(default-jre-headless)
  have mvn || missing+=(maven)
  ((${#missing[@]} == 0)) || (apt_install "${missing[@]}") || return 1
  if ! java_is_recent; then
    say "Kafka $KAFKA_VERSION needs Java 17 or later as the java on PATH"
    return 1
  fi

  say "fetching Kafka $KAFKA_VERSION and Debezium $DEBEZIUM_VERSION with Maven"
  rm -rf "$JARS.partial"
  for profile in kafka debezium; do
    quietly mvn --batch-mode --quiet --file "$pom" "-P$profile" \
      "-Dkafka.version=$KAFKA_VERSION" "-Ddebezium.version=$DEBEZIUM_VERSION" \
      -DincludeScope=runtime "-DoutputDirectory=$JARS.partial/$profile" \
      org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies || return 1
  done
  # Connect takes each folder under its plugin path for one plugin.
  mkdir "$JARS.partial/plugins" && mv "$JARS.partial/debezium" "$JARS.partial/plugins/" || return 1
  echo "$wanted" >"$JARS.partial/stamp"
  rm -rf "$JARS"
  mv "$JARS.partial" "$JARS"
}

# install_plugin NAME GROUP:ARTIFACT:VERSION: makes .stack/connectors/NAME a plugin path with that one plugin.
install_plugin() {
  local pom=$ROOT/scripts/stack.d/plugin.pom.xml plugins=$STACK/connectors/$1 wanted group artifact version
  wanted="$2 $(cksum <"$pom")"
  if [[ -f $plugins/stamp && $(<"$plugins/stamp") == "$wanted" ]]; then return; fi

  IFS=: read -r group artifact version <<<"$2"
  say "fetching $artifact $version with Maven"
  rm -rf "$plugins" "$plugins.partial"
  quietly mvn --batch-mode --quiet --file "$pom" \
    "-Dplugin.group=$group" "-Dplugin.artifact=$artifact" "-Dplugin.release=$version" \
    -DincludeScope=runtime "-DoutputDirectory=$plugins.partial/$artifact" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies ||
    die "the jars of $artifact cannot be had"
  echo "$wanted" >"$plugins.partial/stamp"
  mv "$plugins.partial" "$plugins"
}

# The quick compiler and the serial collector start faster and leave the cores to the tests.
read -ra JAVA <<<"java ${DELTAFAN_STACK_JAVA_OPTS:--Xms64m -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1}"
JAVA_KAFKA_OPTS=(-Djava.net.preferIPv4Stack=true -cp "$KAFKA_CLASSPATH"
  "-Dlog4j2.configurationFile=$ROOT/scripts/stack.d/log4j2.properties")
JAVA+=("${JAVA_KAFKA_OPTS[@]}")
