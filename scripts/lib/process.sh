# shellcheck shell=bash
# Background processes that outlive the script, known by their pid files and by nothing else.

# Prints when a live process began. Pids are reused, so a pid file also holds this.
process_birth() {
  local stat fields
  { stat=$(<"/proc/$1/stat"); } 2>/dev/null || return 1
  # The command's name, in parentheses, may contain spaces.
  read -ra fields <<<"${stat##*) }"
  # A killed process shows as a zombie while its other threads still hold its ports.
  [[ ${fields[0]} != Z || ${fields[17]} -gt 1 ]] && echo "$(</proc/sys/kernel/random/boot_id)/${fields[19]}"
}

# process_id NAME: prints the pid, or fails if the process that was started is gone.
process_id() {
  local pid birth
  [[ -f $INSTANCE/run/$1.pid ]] || return 1
  pid=$(<"$INSTANCE/run/$1.pid")
  birth=$(process_birth "$pid") || return 1
  [[ $birth == "$(<"$INSTANCE/run/$1.birth")" ]] && echo "$pid"
}

process_runs() { process_id "$1" >/dev/null; }

process_is_gone() { ! process_runs "$1"; }

process_log() { echo "$INSTANCE/log/$1.log"; }

# process_start NAME COMMAND...
process_start() {
  local name=$1 log
  shift
  log=$(process_log "$name")
  mkdir -p "$INSTANCE/run" "$INSTANCE/log"
  # Readiness is read from some logs, so each start gets an empty one.
  [[ ! -f $log ]] || mv "$log" "$log.previous"
  : >"$log"
  # A session of its own keeps the terminal's Ctrl-C away. Descriptor 9 is the stack's lock.
  (cd / && exec setsid "$@") </dev/null >>"$log" 2>&1 9>&- &
  process_birth $! >"$INSTANCE/run/$name.birth" || true
  echo $! >"$INSTANCE/run/$name.pid"
}

# process_stop NAME [SIGNAL]
process_stop() {
  local name=$1 pid
  if pid=$(process_id "$name"); then
    kill "-${2:-TERM}" "$pid" 2>/dev/null || true
    # A process that a fault test left frozen would never see the signal.
    kill -CONT "$pid" 2>/dev/null || true
    if ! wait_until 40 process_is_gone "$name"; then
      say "$name did not stop in 40 s; killing it"
      kill -KILL "$pid" 2>/dev/null || true
      wait_until 10 process_is_gone "$name" || die "$name (pid $pid) cannot be stopped"
    fi
  fi
  rm -f "$INSTANCE/run/$name.pid" "$INSTANCE/run/$name.birth"
}

# process_await NAME CHECK...: waits for CHECK, and gives up at once if the process ends.
process_await() {
  wait_until 240 process_passes "$@" || process_failed "$1" "was not ready in 240 s"
}

process_passes() {
  process_runs "$1" || process_failed "$1" "has ended"
  "${@:2}"
}

process_failed() {
  tail -n 20 "$(process_log "$1")" >&2
  die "$1 $2; its log is $(process_log "$1")"
}
