# shellcheck shell=bash
# RabbitMQ, with an Erlang port mapper of its own so that it never meets the machine's node.
# DELTAFAN_RABBITMQ4 names a conda environment whose RabbitMQ 4 is run in place of Debian's.

RABBITMQ_UNPACKED=$STACK/packages/rabbitmq-server

rabbitmq_url() { echo "amqp://guest:guest@127.0.0.1:$AMQP_PORT/%2f"; }

# Debian's /usr/sbin/rabbitmq-server is a wrapper that insists on the system's account and folders.
rabbitmq_programs() {
  local server
  if [[ -n ${DELTAFAN_RABBITMQ4:-} ]]; then
    echo "$DELTAFAN_RABBITMQ4/lib/rabbitmq/sbin"
    return
  fi
  for server in {"$RABBITMQ_UNPACKED",}/usr/lib/rabbitmq/bin/rabbitmq-server \
    "$(command -v rabbitmq-server)"; do
    if [[ -x $server ]]; then
      dirname "$server"
      return
    fi
  done
  return 1
}

rabbitmq_install() {
  rabbitmq_programs >/dev/null || apt_unpack rabbitmq-server
}

# Debian's erl is a script with /usr/lib/erlang written into it.
rabbitmq_relocate_erlang() {
  local erl=$RABBITMQ_UNPACKED/usr/lib/erlang/bin/erl
  [[ -f $erl ]] || return 0
  # shellcheck disable=SC2016 # The variable is for that script to expand.
  sed -i --follow-symlinks 's|ROOTDIR="\?/usr/lib/erlang"\?$|ROOTDIR="$UNPACKED_ERLANG"|' "$erl"
}

rabbitmq_start() {
  local home=$DATA/rabbitmq programs
  require_free_ports "$AMQP_PORT" "$ERLANG_PORT"
  programs=$(rabbitmq_programs)
  rabbitmq_relocate_erlang
  mkdir -p "$home"
  render rabbitmq.conf >"$home/rabbitmq.conf"
  echo '[].' >"$home/enabled_plugins"
  # Every path is named, so that nothing is read from /etc/rabbitmq.
  local run=(env "HOME=$home" LC_ALL=C.UTF-8
    "PATH=${DELTAFAN_RABBITMQ4:+$DELTAFAN_RABBITMQ4/bin:}$RABBITMQ_UNPACKED/usr/lib/erlang/bin:$PATH"
    "LD_LIBRARY_PATH=$(library_path "$RABBITMQ_UNPACKED")"
    "UNPACKED_ERLANG=$RABBITMQ_UNPACKED/usr/lib/erlang"
    "ERL_EPMD_PORT=$EPMD_PORT" ERL_EPMD_ADDRESS=127.0.0.1
    "ERL_AFLAGS=-kernel inet_dist_use_interface {127,0,0,1}"
    "ERL_CRASH_DUMP=$home/erl_crash.dump"
    RABBITMQ_NODENAME=deltafan@localhost "RABBITMQ_DIST_PORT=$ERLANG_PORT"
    "RABBITMQ_CONF_ENV_FILE=$home/rabbitmq-env.conf"
    "RABBITMQ_CONFIG_FILE=$home/rabbitmq.conf" "RABBITMQ_CONFIG_FILES=$home/conf.d"
    "RABBITMQ_ADVANCED_CONFIG_FILE=$home/advanced.config"
    "RABBITMQ_ENABLED_PLUGINS_FILE=$home/enabled_plugins"
    "RABBITMQ_MNESIA_BASE=$home/data" "RABBITMQ_LOG_BASE=$home/log" RABBITMQ_LOGS=-)
  # It names this node, so it is not among the commands that stacks share.
  STACK=$INSTANCE add_command rabbitmqctl "${run[@]}" "$programs/rabbitmqctl"

  if ! process_runs epmd; then
    require_free_ports "$EPMD_PORT"
    process_start epmd "${run[@]}" epmd
    # Erlang would otherwise start a port mapper itself, one without a pid file.
    process_await epmd port_is_taken "$EPMD_PORT"
  fi
  # RABBITMQ_ALLOW_INPUT makes the launcher exec the VM, so the pid file names the real process.
  # The VM's schedulers are not pinned to cores and do not spin while idle.
  process_start rabbitmq "${run[@]}" RABBITMQ_ALLOW_INPUT=1 \
    "RABBITMQ_SERVER_ERL_ARGS=+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none" \
    "$programs/rabbitmq-server" -noinput
}

rabbitmq_ready() { grep -q 'Server startup complete' "$(process_log rabbitmq)"; }

rabbitmq_crash() { process_stop rabbitmq KILL; }

rabbitmq_stop() {
  process_stop rabbitmq
  process_stop epmd
}
