# shellcheck shell=bash
# Runs an installed binary on recorded changes, and asks it for its console.

RECORDING=$ROOT/tests/fixtures/cases/payments
# The process that is on trial, while there is one.
PID=

# sql DATABASE STATEMENT
sql() {
  PGCONNECT_TIMEOUT=10 PGOPTIONS='-c client_min_messages=warning' \
    psql --no-psqlrc --quiet --tuples-only --no-align --set ON_ERROR_STOP=1 \
    --dbname "${POSTGRES_URL%/*}/$1" --command "$2" </dev/null
}

# kafka_tool CLASS ARGUMENT...
kafka_tool() {
  java -XX:TieredStopAtLevel=1 -cp "$KAFKA_CLASSPATH" \
    "-Dlog4j2.configurationFile=$ROOT/scripts/stack.d/log4j2.properties" \
    "org.apache.kafka.tools.$1" --bootstrap-server "$KAFKA_BROKERS" "${@:2}"
}

produce_changes() {
  quietly kafka_tool TopicCommand --create --topic "$RUN.public.transaction" --partitions 1
  gzip --decompress --stdout "$RECORDING/json.jsonl.gz" | jq -r '"\(.key)\t\(.value // "NULL")"' |
    kafka_tool ConsoleProducer --topic "$RUN.public.transaction" \
      --reader-property parse.key=true --reader-property null.marker=NULL >/dev/null
}

# try_binary NAME: for the binary in $WORK/NAME/bin.
try_binary() {
  local name=${RUN}_$1 deltafan=$WORK/$1/bin/deltafan address
  say "running the binary from $1"
  mkdir "$WORK/$name" && cd "$WORK/$name" || return
  sql postgres "create database $name"
  cat >deltafan.toml <<TOML
name = "$name"
kafka.brokers = "\${KAFKA_BROKERS}"
source.topics = ["$RUN.public.*"]
admin.listen = "127.0.0.1:0"
sinks.replica = { type = "postgres", url = "\${REPLICA_URL}" }
TOML
  export REPLICA_URL=${POSTGRES_URL%/*}/$name

  quietly "$deltafan" run --until-caught-up --timeout 2m || die "it did not catch up"
  check_replica "$name"

  "$deltafan" run </dev/null &>log &
  PID=$!
  address=$(wait_until 60 grep -soP 'admin listener: \Khttp://[^/]+' log) ||
    die "it did not listen: $(<log)"
  check_console "$address"
  stop_binary || die "it did not end well: $(<log)"
}

check_replica() {
  local rows
  [[ $(sql "$1" 'select count(*) from deltafan.migrations') == "$(find "$ROOT/migrations" -name '*.sql' | wc -l)" ]] ||
    die "the migrations did not all run"
  rows=$(sql "$1" 'select json_agg(array[id::text, amount::text, customerid]) from transaction')
  jq -e --argjson rows "$rows" '(.[0].rows | sort) == ($rows | sort)' "$RECORDING/expected.json" >/dev/null ||
    die "the replica differs from the recording's source"
}

fetch() { curl --silent --show-error --fail --noproxy '*' --max-time 30 "$1"; }

# Prints the paths that a page, a style sheet or a module on standard input refers to.
references() {
  local in_page='<(?:script|link|img)\b[^>]*\b(?:src|href)="' in_style='\burl\("?'
  local in_module='^(?:import|(?:import|export|\}).* from) "'
  grep -oP "(?:$in_page|$in_style|$in_module)\\K(?!data:)[\\w./-]+" || true
}

# check_console ADDRESS: follows the references from the page, and from each asset in turn.
check_console() {
  local queue=(/) path body reference next
  local -A seen=()
  for ((next = 0; next < ${#queue[@]}; next++)); do
    path=${queue[next]}
    body=$WORK/asset
    { fetch "$1$path" >"$body" && [[ -s $body ]]; } || die "the console's $path is not served"
    while read -r reference; do
      [[ $reference == /* ]] || reference=${path%/*}/$reference
      reference=$(realpath --canonicalize-missing --no-symlinks "$reference")
      [[ -n ${seen[$reference]:-} ]] || queue+=("$reference")
      seen[$reference]=1
    done < <(references <"$body")
  done
  ((${#queue[@]} > 1)) || die "the console's page refers to no asset"
  say "  the replica is right, and the console serves ${queue[*]}"
}

stop_binary() {
  local pid=$PID
  PID=
  kill "$pid" && wait "$pid"
}

remove_trials() {
  [[ -z $PID ]] || stop_binary || true
  sql postgres "drop database if exists ${RUN}_git with (force)" &&
    sql postgres "drop database if exists ${RUN}_crates with (force)" &&
    quietly kafka_tool TopicCommand --delete --if-exists --topic "$RUN.*"
}
