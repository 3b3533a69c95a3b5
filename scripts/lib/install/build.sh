# shellcheck shell=bash
# Builds $WORK/git/bin/deltafan and $WORK/crates/bin/deltafan.

CARGO_INSTALL=(cargo install --locked)

# Makes the builds debug ones that start from a copy of the checkout's compiled dependencies.
# deltafan's own crates are left out of it, so they are always compiled from the installed sources.
reuse_dependencies() {
  local target
  target=$(cd "$ROOT" && cargo metadata --no-deps --format-version 1 | jq -r .target_directory)
  CACHE=$target/check-install
  mkdir -p "$CACHE"
  exec 8>"$CACHE/lock"
  flock --timeout 1800 8 || die "another scripts/check-install still holds $CACHE/lock"

  if [[ ! -d $CACHE/debug && -d $target/debug/deps ]]; then
    mkdir -p "$CACHE/partial"
    tar --create --format posix --directory "$target/debug" --exclude '*deltafan*' --exclude 'product-*' \
      --exclude '*.o' .fingerprint build deps | tar --extract --directory "$CACHE/partial"
    mv "$CACHE/partial" "$CACHE/debug"
  fi
  export CARGO_INCREMENTAL=0
  # With other CFLAGS than the checkout's, the C libraries would be compiled again.
  CARGO_INSTALL+=(--debug --target-dir "$CACHE" --config "$ROOT/.cargo/config.toml")
}

# What `git add --all` would commit, as a repository of its own.
copy_checkout() {
  local git=(git -C "$WORK/$RUN" -c user.name=check-install -c user.email= -c commit.gpgsign=false)
  git init --quiet "$WORK/$RUN"
  "${git[@]}" --work-tree "$ROOT" add --all
  "${git[@]}" commit --quiet --no-verify --message "Copy the checkout"
  "${git[@]}" reset --quiet --hard
}

install_from_git() {
  say "installing from Git"
  "${CARGO_INSTALL[@]}" --root "$WORK/git" --git "file://$WORK/$RUN"
}

install_from_crates() {
  local crate name main
  say "installing from the crates"
  # The build below verifies them.
  cargo package --quiet --workspace --locked --no-verify \
    --manifest-path "$WORK/$RUN/Cargo.toml" --target-dir "$WORK/packed"
  rm -rf "${WORK:?}/$RUN"

  mkdir -p "$WORK/unpacked/.cargo"
  for crate in "$WORK"/packed/package/*.crate; do
    name=$(basename "$crate")
    name=${name%%-[0-9]*}
    if tar --extract --to-stdout --file "$crate" --wildcards '*/Cargo.toml' | grep -x 'publish = false' >/dev/null; then
      continue
    fi
    check_contents "$crate"
    mkdir "$WORK/unpacked/$name"
    tar --extract --file "$crate" --strip-components 1 --directory "$WORK/unpacked/$name"
    [[ $name == deltafan ]] ||
      echo "patch.crates-io.$name.path = \"$name\"" >>"$WORK/unpacked/.cargo/config.toml"
  done

  main=$WORK/unpacked/deltafan
  # The packed lock file expects the sinks in the registry. This changes their entries and no other.
  (cd "$main" && cargo update --quiet --workspace)
  (cd "$main" && "${CARGO_INSTALL[@]}" --root "$WORK/crates" --path .)
}

check_contents() {
  local files
  files=$(tar --list --file "$1" | cut -d / -f 2-)
  grep -qx LICENSE <<<"$files" || die "${1##*/} lacks the licence"
  ! grep -E '^(tests|scripts|benches)/|(^|/)node_modules/' <<<"$files" >&2 ||
    die "${1##*/} has the files above, which no user needs"
}

# Cargo keeps its clone of a Git source.
remove_sources() {
  rm -rf "$WORK/unpacked" "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"$RUN"-*
}

remove_builds() {
  remove_sources
  [[ -z ${CACHE:-} ]] || rm -rf "$CACHE"/debug/{.,deps,.fingerprint}/*deltafan*
}
