# shellcheck shell=bash
# Three ways to get a program that the machine lacks.

# apt_install PACKAGE...: installs for the whole machine, or says what to install.
apt_install() {
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  have apt-get || die "install your system's equivalent of these Debian packages: $*"
  if ((EUID != 0)); then
    sudo -n true 2>/dev/null || die "some tools are missing; run: sudo apt-get install $*"
    as_root=(sudo -n "${as_root[@]}")
  fi
  say "installing $*"
  # One unreachable source fails the update, though the install may not need it.
  quietly "${as_root[@]}" apt-get update || true
  quietly "${as_root[@]}" apt-get install -y --no-install-recommends \
    -o DPkg::Lock::Timeout=120 "$@" || die "could not install $*"
}

# apt_unpack PACKAGE [OTHER...]: unpacks them, with the dependencies that the machine lacks, into
# .stack/packages/PACKAGE. That needs no privileges. Installing a server's package would also
# start it as a system service, on its usual port.
apt_unpack() {
  local target=$STACK/packages/$1 state=$STACK/apt deb
  local apt=(apt-get -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state"
    -o "Dir::Cache::Archives=$state/archives" -o Debug::NoLocking=true)
  have apt-get || die "install your system's equivalent of the Debian package $1"
  say "unpacking $1 into .stack/packages"
  rm -rf "$target" "$target.partial" "$state/archives"
  mkdir -p "$target.partial" "$state/lists/partial" "$state/archives/partial"
  if [[ -z ${APT_LISTS_ARE_FRESH:-} ]]; then
    quietly "${apt[@]}" update || true
    APT_LISTS_ARE_FRESH=1
  fi
  quietly "${apt[@]}" install -y --download-only --reinstall --no-install-recommends "$@" ||
    die "could not download the package $1"
  for deb in "$state"/archives/*.deb; do
    dpkg-deb -x "$deb" "$target.partial"
  done
  rm -rf "$state/archives"
  mv "$target.partial" "$target"
}

# library_path FOLDER: the LD_LIBRARY_PATH for programs unpacked there.
library_path() {
  local triplet
  triplet=$(uname -m)-linux-gnu
  echo "$1/usr/lib/$triplet:$1/lib/$triplet"
}

# conda_install PACKAGE ADVICE: for what Debian lacks, or has too old.
conda_install() {
  local verb=create
  have micromamba || die "$1 is missing; $2"
  [[ ! -d $STACK/tools/conda-meta ]] || verb=install
  say "installing $1 from conda-forge into .stack/tools"
  quietly micromamba "$verb" -y -p "$STACK/tools" -c conda-forge "$1" ||
    die "could not install $1; $2"
}

# add_command NAME WORD...: makes .stack/bin/NAME run those words, then its own arguments.
add_command() {
  local file=$STACK/bin/$1
  shift
  mkdir -p "$STACK/bin"
  printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "$@")" >"$file.partial"
  chmod +x "$file.partial"
  mv "$file.partial" "$file"
}
