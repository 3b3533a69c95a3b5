# shellcheck shell=bash
# PostgreSQL with logical decoding: source and replica are databases of this one server.

POSTGRES_PASSWORD=stack-superuser
POSTGRES_UNPACKED=$STACK/packages/postgresql

postgres_url() { echo "postgres://postgres:$POSTGRES_PASSWORD@127.0.0.1:$POSTGRES_PORT/postgres"; }

# Prints the folder of the server's programs: DELTAFAN_POSTGRES_BIN, the unpacked ones, or the machine's newest.
postgres_programs() {
  local initdb
  while read -r initdb; do
    if [[ -x $initdb ]]; then
      dirname "$(readlink -f "$initdb")"
      return
    fi
  done < <(
    [[ -z ${DELTAFAN_POSTGRES_BIN:-} ]] || echo "$DELTAFAN_POSTGRES_BIN/initdb"
    printf '%s\n' "$POSTGRES_UNPACKED"/usr/lib/postgresql/*/bin/initdb
    printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -rV
    command -v initdb
  )
  return 1
}

postgres_install() {
  local programs client
  if [[ -x $STACK/bin/psql ]] && postgres_programs >/dev/null; then return; fi
  postgres_programs >/dev/null || apt_unpack postgresql
  programs=$(postgres_programs) || die "PostgreSQL's initdb was not found"
  for client in pg_isready pg_dump pg_restore pgbench psql; do
    # Where the machine had only the client package, apt has left it out of the unpacked tree.
    local program=$programs/$client
    [[ -x $program ]] || program=${program#"$POSTGRES_UNPACKED"}
    add_command "$client" env "LD_LIBRARY_PATH=$(library_path "$POSTGRES_UNPACKED")" "$program"
  done
}

# Makes $DATA/postgres for an account other than root, which PostgreSQL refuses to run as. If
# that account cannot reach the checkout (under /root, say), the folder is a link to one outside.
postgres_make_home() {
  local account=$1 home=$DATA/postgres
  shift
  if "$@" test -x "$DATA"; then
    mkdir "$home"
  else
    ln -sfn "$(mktemp -d /var/tmp/deltafan-postgres.XXXXXX)" "$home"
    [[ ! -d $POSTGRES_UNPACKED ]] || cp -a "$POSTGRES_UNPACKED" "$home/package"
  fi
  chown "$account" "$home/"
}

postgres_start() {
  local run=() account=postgres home programs package=$POSTGRES_UNPACKED
  require_free_ports "$POSTGRES_PORT"
  if ((EUID == 0)); then
    id "$account" &>/dev/null || account=nobody
    run=(setpriv --reuid "$account" --regid "$(id -g "$account")" --clear-groups)
    [[ -d $DATA/postgres ]] || postgres_make_home "$account" "${run[@]}"
  else
    mkdir -p "$DATA/postgres"
  fi
  home=$(readlink -f "$DATA/postgres")
  programs=$(postgres_programs)
  if [[ -d $home/package && -z ${DELTAFAN_POSTGRES_BIN:-} ]]; then
    package=$home/package
    programs=$package${programs#"$POSTGRES_UNPACKED"}
  fi
  run+=(env --chdir / "LD_LIBRARY_PATH=$(library_path "$package")" LC_ALL=C.UTF-8)

  if [[ ! -d $home/cluster ]]; then
    # Renamed when whole, so that an interrupted first start leaves no half-made cluster.
    rm -rf "$home/new"
    echo "$POSTGRES_PASSWORD" >"$home/password"
    quietly "${run[@]}" "$programs/initdb" --pgdata "$home/new" --username postgres \
      --pwfile "$home/password" --auth scram-sha-256 --encoding UTF8 --no-sync ||
      die "could not create PostgreSQL's data folder"
    echo "include 'stack.conf'" >>"$home/new/postgresql.conf"
    mv "$home/new" "$home/cluster"
  fi
  render postgresql.conf >"$home/cluster/stack.conf"
  process_start postgres "${run[@]}" "$programs/postgres" -D "$home/cluster"
}

postgres_ready() { pg_isready --quiet --dbname "$(postgres_url)"; }

# SIGQUIT ends every backend at once and leaves recovery to the next start. SIGKILL would orphan them.
postgres_crash() { process_stop postgres QUIT; }

# SIGINT is the fast shutdown; after SIGTERM the server would wait for its clients to leave.
postgres_stop() { process_stop postgres INT; }

postgres_remove_outside_data() {
  local home
  home=$(readlink "$DATA/postgres") || return 0
  [[ $home != /var/tmp/deltafan-postgres.* ]] || rm -rf "$home"
}
