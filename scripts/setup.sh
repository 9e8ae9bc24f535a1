#!/usr/bin/env bash
# Installs what is missing for one purpose: build, test, lint, models, bench or package.
# The toolchain comes from apt if that has it and we may be root, and else from conda-forge.
# KINA_TOOLCHAIN=apt, conda or system chooses; `system` installs none. Every purpose but `build`
# also installs Python's packages, in .venv.
set -euo pipefail
cd "$(dirname "$0")/.."
purpose=${1:-build}
users_path=$PATH
PATH=$PWD/.toolchain/bin:$PATH

packages=(make cmake ninja-build clang-22 lld-22 llvm-22-dev libmlir-22-dev mlir-22-tools
          liblld-22-dev libzstd-dev zlib1g-dev libvulkan-dev libopenblas0 libprotozero-dev
          libxxhash-dev)
# The other architecture's C library, against which the runtime for --triple is built.
if [ "$(uname -m)" = aarch64 ]; then other=amd64; else other=arm64; fi
packages+=("libc6-dev-$other-cross")
toolchain=("${packages[@]}")
case $purpose in
  build) ;;
  test) packages+=(python3-venv llvm-22-tools libgtest-dev qemu-user valgrind
                   libclang-rt-22-dev openmpi-bin mesa-vulkan-drivers vulkan-validationlayers
                   spirv-tools "libgcc-12-dev-$other-cross") ;;
  lint) packages+=(python3-venv libgtest-dev git clang-format-22 clang-tidy-22) ;;
  models | bench | package) packages+=(python3-venv) ;;
  *) echo "usage: $0 [build|test|lint|models|bench|package]" >&2; exit 2 ;;
esac
[ "$purpose" = build ] || packages+=(python3-dev)

has() { command -v "$1" >/dev/null; }

as_root() {
  if [ "$(id -u)" -eq 0 ]; then "$@"; else has sudo && sudo "$@"; fi
}

explain() {
  cat >&2 <<TEXT
Kina needs LLVM, MLIR, clang and lld 22. Do one of these, and then try again:
1. Put micromamba, mamba or conda on PATH. Set-up then installs everything from conda-forge, in
   .toolchain, with no root. See https://mamba.readthedocs.io for micromamba, which is one file.
2. As root, run \`apt-get update\` and install these. If apt has no LLVM 22, first add LLVM's own
   repository, as https://apt.llvm.org shows.
     ${packages[*]}
3. Install this system's equivalents of those, with llvm-config-22, clang-22 and clang++-22 on PATH,
   and set KINA_TOOLCHAIN=system.
TEXT
  exit 1
}

apt_has_llvm() { apt-cache show libmlir-22-dev &>/dev/null; }

has_conda() { has micromamba || has mamba || has conda; }

# Prints those of the packages that are not installed.
missing_from() {
  local package
  for package; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
      echo "$package"
  done
}

# Fails if apt cannot supply the toolchain, and ends the script if an installation goes wrong.
install_with_apt() {
  has apt-get || return 1
  local missing
  mapfile -t missing < <(missing_from "${packages[@]}")
  [ ${#missing[@]} -gt 0 ] || return 0
  # Where conda could serve, nobody is asked for a password only to find that apt has no LLVM.
  if ! { apt_has_llvm || ! has_conda || [ "$(id -u)" -eq 0 ] || sudo -n true 2>/dev/null; } ||
     ! as_root true; then
    [ -z "$(missing_from "${toolchain[@]}")" ] || return 1
    echo "Going on without these, which only root can install: ${missing[*]}" >&2
    return
  fi
  # One repository out of reach need not be the one with LLVM.
  as_root apt-get update -qq || true
  apt_has_llvm || return 1
  echo "Installing ${missing[*]}"
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" || exit
}

# Runs one of the conda scripts. Fails if there is no client, and ends the script on another error.
with_conda() {
  "$@" && return
  [ $? -eq 3 ] || exit 1
  return 1
}

# A checkout keeps the kind of toolchain that it began with.
install_toolchain() {
  local kind=any
  [ ! -d .toolchain ] || kind=conda
  case ${KINA_TOOLCHAIN:-$kind} in
    apt) install_with_apt ;;
    conda) with_conda scripts/conda-toolchain.sh ;;
    system) has llvm-config-22 ;;
    any) install_with_apt || { ! has apt-get && has llvm-config-22; } ||
           with_conda scripts/conda-toolchain.sh ;;
    *) echo "KINA_TOOLCHAIN must be apt, conda or system" >&2; exit 2 ;;
  esac
}

install_python_packages() {
  local stamp=.venv/installed-$purpose wanted
  wanted=$(cat requirements/*.txt | cksum)
  # Its Python is a link, which may lead into a toolchain that has been removed.
  if [ ! -x .venv/bin/python ] || [ ! -x .venv/bin/pip ]; then
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
      echo "Kina needs Python 3.11 or later as python3. KINA_TOOLCHAIN=conda installs one." >&2
      exit 1
    fi
    python3 -m venv --clear .venv
  fi
  [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ] || return 0
  .venv/bin/pip install --quiet --disable-pip-version-check -r "requirements/$purpose.txt"
  echo "$wanted" >"$stamp"
}

# Debian's lavapipe, validation layer and spirv-val are too old for cooperative matrices.
install_new_lavapipe() {
  with_conda scripts/conda-install.sh .venv/mesa mesa-lavapipe=26.2.3 \
    vulkan-validation-layers=1.4.341 spirv-tools=2026.4 ||
    echo "Without micromamba, the tests of Vulkan's cooperative matrices will be skipped" >&2
}

install_toolchain || explain
hash -r
PATH=$users_path has make || [ ! -d .toolchain ] ||
  echo "To get make, run: export PATH=\"$PWD/.toolchain/bin:\$PATH\""
[ "$purpose" = build ] || install_python_packages
[ "$purpose" != test ] || install_new_lavapipe
