# shellcheck shell=bash
# MariaDB and MySQL as sources, which only `up mariadb` and `up mysql` fetch and start. Each has three services:
#   FLAVOUR, FLAVOUR-standby   two servers that replicate each other by GTID, so either can take the writes
#   FLAVOUR-connect            a Connect worker with that Debezium connector, which a test may crash

# shellcheck disable=SC2034 # scripts/stack reads it.
BINLOG_FLAVOURS=(mariadb mysql)
BINLOG_PASSWORD=stack-superuser
MARIADB_UNPACKED=$STACK/packages/mariadb-server
MYSQL_PREFIX=$STACK/mysql

binlog_services() { echo "$1 $1-standby $1-connect"; }

is_binlog_service() { [[ $1 =~ ^(mariadb|mysql)(-standby|-connect)?$ ]]; }

binlog_is_set_up() { [[ -f $DATA/$1.port ]]; }

binlog_port() {
  local base
  base=$(<"$DATA/${1%-*}.port")
  case $1 in
    *-standby) echo $((base + 1)) ;;
    *-connect) echo $((base + 2)) ;;
    *) echo "$base" ;;
  esac
}

binlog_url() {
  case $1 in
    *-connect) echo "http://127.0.0.1:$(binlog_port "$1")" ;;
    *) echo "mysql://stack:$BINLOG_PASSWORD@127.0.0.1:$(binlog_port "$1")" ;;
  esac
}

mariadb_install() {
  local run=(env "LD_LIBRARY_PATH=$(library_path "$MARIADB_UNPACKED")") client=$MARIADB_UNPACKED/usr/bin/mariadb
  [[ -d $MARIADB_UNPACKED ]] || apt_unpack mariadb-server mariadb-server-core mariadb-client-core
  add_command mariadb "${run[@]}" "$client" --no-defaults
  add_command mariadbd "${run[@]}" "$MARIADB_UNPACKED/usr/sbin/mariadbd"
}

# Debian has no MySQL. It gets a prefix of its own, as its libraries would not suit the other tools.
mysql_install() {
  if [[ ! -x $MYSQL_PREFIX/bin/mysqld ]]; then
    have micromamba || die "MySQL comes from conda-forge; install micromamba"
    say "installing MySQL $MYSQL_VERSION from conda-forge into .stack/mysql"
    quietly micromamba create -y -p "$MYSQL_PREFIX" -c conda-forge \
      "mysql-server=$MYSQL_VERSION" "mysql-client=$MYSQL_VERSION" || die "could not install MySQL"
  fi
  add_command mysql "$MYSQL_PREFIX/bin/mysql" --no-defaults
  add_command mysqld "$MYSQL_PREFIX/bin/mysqld"
}

binlog_set_up() {
  "$1_install"
  install_plugin "$1" "io.debezium:debezium-connector-$1:$BINLOG_CONNECTOR_VERSION"
  reserve_ports "$1"
}

mariadb_initialize() {
  LD_LIBRARY_PATH=$(library_path "$MARIADB_UNPACKED") "$MARIADB_UNPACKED/usr/bin/mariadb-install-db" --no-defaults \
    "--basedir=$MARIADB_UNPACKED/usr" "--datadir=$1" --skip-test-db --skip-name-resolve --innodb-log-file-size=16M
}

mysql_initialize() { mysqld --no-defaults --initialize-insecure "--user=$(id -un)" "--datadir=$1"; }

# shellcheck disable=SC2034 # The templates read the variables in capitals.
binlog_start_server() {
  local flavour=${1%-*} home=$DATA/$1 SERVER_PORT OTHER_PORT
  SERVER_PORT=$(binlog_port "$1")
  if [[ $1 == *-standby ]]; then OTHER_PORT=$(binlog_port "$flavour"); else OTHER_PORT=$(binlog_port "$1-standby"); fi
  # A server that starts removes the temporary tables that it finds, those of the other server too.
  local -x TMPDIR=$home/tmp
  mkdir -p "$TMPDIR"
  render binlog/server.cnf >"$home/server.cnf"
  render "binlog/$flavour.cnf" >>"$home/server.cnf"
  render binlog/account.sql >"$home/start.sql"
  if [[ ! -d $home/data ]]; then
    # Renamed when whole, so that an interrupted first start leaves nothing half-made.
    rm -rf "$home/new"
    quietly "${flavour}_initialize" "$home/new" || die "could not create the data folder of $1"
    mv "$home/new" "$home/data"
  fi
  process_start "$1" "${flavour}d" "--defaults-file=$home/server.cnf" "--user=$(id -un)" \
    "--datadir=$home/data" "--init-file=$home/start.sql"
  process_await "$1" binlog_ready "$1"
  render "binlog/$flavour.sql" | binlog_client "$1" || die "$1 could not begin to replicate"
}

binlog_start_worker() {
  local FLAVOUR=${1%-*} WORKER_PORT
  # shellcheck disable=SC2034 # The template reads it.
  WORKER_PORT=$(binlog_port "$1")
  # Of two lines with one key, the later counts.
  { render connect.properties && render binlog/connect.properties; } >"$DATA/$FLAVOUR-connect.properties"
  process_start "$1" "${JAVA[@]}" org.apache.kafka.connect.cli.ConnectDistributed "$DATA/$FLAVOUR-connect.properties"
}

binlog_client() {
  MYSQL_PWD=$BINLOG_PASSWORD "${1%-*}" --host 127.0.0.1 --port "$(binlog_port "$1")" --user stack "${@:2}"
}

binlog_start() {
  binlog_is_set_up "${1%-*}" || die "run scripts/stack up ${1%-*} first"
  require_free_ports "$(binlog_port "$1")"
  if [[ $1 == *-connect ]]; then binlog_start_worker "$1"; else binlog_start_server "$1"; fi
}

binlog_ready() {
  case $1 in
    *-connect) curl -fs --noproxy '*' --max-time 15 -o /dev/null "$(binlog_url "$1")/health" ;;
    *) binlog_client "$1" --execute 'select 1' &>/dev/null ;;
  esac
}

binlog_crash() { process_stop "$1" KILL; }

binlog_stop() { process_stop "$1"; }
