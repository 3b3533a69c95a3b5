# shellcheck shell=bash
# The demo's processes, which scripts/stack has to stop too if they were kept.

stop_demo_processes() {
  local name
  for name in demo-payments demo-deltafan demo-queue demo-webhook; do
    process_stop "$name"
  done
}
