# shellcheck shell=bash disable=SC2034
# What the other scripts and CI share. Progress goes to standard error, so that results can be piped.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_packages=(g++ cmake ninja-build llvm-19-dev libzstd-dev zlib1g-dev libfmt-dev libxxhash-dev libcli11-dev)
test_packages=(libgtest-dev libgmock-dev libblas-dev nlohmann-json3-dev)

# Installs those of the Debian or Ubuntu packages that are missing, after saying which and how large.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. The build needs this system's equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  echo "Missing packages: ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { echo "There is no sudo; as root, run: apt-get install ${missing[*]}"; return 1; }
    as_root=(sudo)
  fi
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive LC_ALL=C apt-get --no-install-recommends)
  "${apt[@]}" -qq update || echo "Some package lists could not be updated; trying with those at hand."
  # Declining prints the sizes, and counts as a failure.
  "${apt[@]}" --assume-no install "${missing[@]}" | grep -E '^(Need to get|After this operation)' || true
  "${apt[@]}" -qq -y install "${missing[@]}"
} >&2

# build TARGET [CMAKE OPTIONS]: configures build/ if that is needed, and builds the target.
build() {
  local target=$1
  shift
  if [[ ! -f $root/build/CMakeCache.txt ]] && command -v ninja >/dev/null; then
    set -- -G Ninja "$@"
  fi
  if (($#)) || [[ ! -f $root/build/build.ninja && ! -f $root/build/Makefile ]]; then
    cmake -S "$root" -B "$root/build" --log-level=WARNING "$@"
  fi
  cmake --build "$root/build" --parallel "$(nproc)" --target "$target"
} >&2

# run_ctest FOLDER [CTEST OPTIONS]
run_ctest() {
  ctest --test-dir "$1" --parallel "$(nproc)" --output-on-failure --no-tests=error "${@:2}"
}

# A GPU without NVRTC would be passed over in silence.
mention_missing_nvrtc() {
  local info
  info=$("$root/build/fusewright" info 2>&1) || return 0
  if [[ $info == *"CUDA driver:"* ]]; then
    grep "no usable NVRTC" <<<"$info" || true
  fi
} >&2
