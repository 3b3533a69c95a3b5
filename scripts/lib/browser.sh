# shellcheck shell=bash
# The browser that the console's tests drive. They look for it as this does.

install_browser() {
  local missing=()
  [[ -n ${CHROMIUM:-} ]] || have chromium || missing+=(chromium)
  [[ -n ${CHROMEDRIVER:-} ]] || have chromedriver || missing+=(chromium-driver)
  # Installed and not unpacked: it looks for its libraries and fonts in the system's places.
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}" fonts-dejavu-core
}
