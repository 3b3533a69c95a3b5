# shellcheck shell=bash
# What the scripts and the Rust build need.

install_toolchain() {
  local missing=() tool
  for tool in curl jq make perl pkg-config; do
    have "$tool" || missing+=("$tool")
  done
  { have cc && have c++; } || missing+=(build-essential)
  pkg-config --exists openssl 2>/dev/null || missing+=(libssl-dev)
  # PostgreSQL reads time zones from there, also when it was only unpacked.
  [[ -d /usr/share/zoneinfo ]] || missing+=(tzdata)
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"

  have cargo || conda_install rust "install it with rustup"
}

install_rust_linters() {
  if cargo clippy --version &>/dev/null && cargo fmt --version &>/dev/null; then return; fi
  have rustup || die "install clippy and rustfmt for $(command -v cargo)"
  quietly rustup component add clippy rustfmt || die "could not install clippy and rustfmt"
}

# Tests start PgBouncer themselves, with settings of their own.
install_pgbouncer() {
  local unpacked=$STACK/packages/pgbouncer
  if have pgbouncer; then return; fi
  if [[ -x /usr/sbin/pgbouncer ]]; then
    add_command pgbouncer /usr/sbin/pgbouncer
    return
  fi
  apt_unpack pgbouncer
  add_command pgbouncer env "LD_LIBRARY_PATH=$(library_path "$unpacked")" "$unpacked/usr/sbin/pgbouncer"
}
