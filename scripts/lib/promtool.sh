# shellcheck shell=bash
# Prometheus's own checker, for the tests of the metrics, the alert rules and the dashboard.

install_promtool() {
  if have promtool; then return; fi
  # Debian has it in a package of its own from version 13 on.
  local package=prometheus
  if apt-cache show promtool &>/dev/null; then package=promtool; fi
  apt_unpack "$package"
  add_command promtool "$STACK/packages/$package/usr/bin/promtool"
}
