#!/usr/bin/env bash
# Installs the toolchain from conda-forge in .toolchain, with no root, and gives its programs the
# names that Debian's have. Exits with 3 if there is no micromamba, mamba or conda.
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/.toolchain
llvm=22.1.0
if [ "$(uname -m)" = aarch64 ]; then platform=linux-aarch64; else platform=linux-64; fi

glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null || echo 'another C library')
if [[ $glibc != glibc* ]] || ! printf '%s\n' 'glibc 2.34' "$glibc" | sort --version-sort -C; then
  echo "Kina needs glibc 2.34 or later, and this system has $glibc." >&2
  exit 1
fi

# What is built against these C libraries runs on glibc 2.34, however new this machine's is.
scripts/conda-install.sh "$prefix" {llvmdev,lld,clangxx,clang-tools}=$llvm \
  sysroot_linux-{64,aarch64}=2.34 lib{gcc,stdcxx}-devel_$platform=14 make cmake ninja zlib \
  zstd-static xxhash libvulkan-headers libopenblas python=3.11 gtest lit
[ ! -e "$prefix/bin/llvm-config-22" ] || exit 0

client=$(type -P micromamba || type -P mamba || type -P conda) || exit 3
channel=(--override-channels --channel conda-forge)
log=$prefix/install.log
add() { "$client" install --yes --quiet --prefix "$prefix" "${channel[@]}" "$@" &>>"$log"; }

# A mirror of conda-forge may have only some of its packages, so these two have a second way.
if ! add protozero; then
  if [ ! -d /usr/include/protozero ]; then
    echo "conda-forge's protozero could not be installed; $log says why. Install this system's" >&2
    echo "(libprotozero-dev on Debian and Ubuntu, protozero-devel on Fedora), and try again." >&2
    exit 1
  fi
  cp -r /usr/include/protozero "$prefix/include"
fi
if add mlir=$llvm; then
  ln -sf mlir-opt "$prefix/bin/mlir-opt-22"
else
  echo "Installing MLIR without its shared library, so the tests that need mlir-opt will skip"
  file=$("$client" search --json "${channel[@]}" mlir=$llvm |
    sed -n 's/.*"url": *"\([^"]*\)".*/\1/p' | tail -1)
  add "$file" || { cat "$log" >&2; exit 1; }
fi

cd "$prefix/bin"
ln -sf ../libexec/llvm/{FileCheck,count,not,split-file} .
[ -e clang-tidy-22 ] || ln -s clang-tidy clang-tidy-22
# Last, because it marks the toolchain as whole.
ln -s llvm-config llvm-config-22
