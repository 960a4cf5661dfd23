# shellcheck shell=bash
# Sourced by the scripts in this folder. Leaves the shell in the top folder of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1

build_dir=$(realpath -m "${ITRACE_BUILD_DIR:-build}")
cache_dir=${XDG_CACHE_HOME:-$HOME/.cache}/itraced
export ITRACE_BUILD_DIR=$build_dir
export PATH=$PATH:/usr/sbin:/sbin:$cache_dir/tools/bin

step() { printf '\n== %s\n' "$*" >&2; }

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# A folder that is already configured keeps its generator and its options.
configure() {
  if [[ ! -e $build_dir/build.ninja && ! -e $build_dir/Makefile ]]; then
    local generator=(-G Ninja)
    [[ ! -e $build_dir/CMakeCache.txt ]] || generator=()
    cmake -S . -B "$build_dir" "${generator[@]}" >/dev/null
  fi
}

# build TARGET...
build() {
  configure
  cmake --build "$build_dir" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    --target "$@" >&2
}
