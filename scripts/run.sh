#!/usr/bin/env bash
# Installs what is missing, builds into build/, and runs `build/fusewright ARGS`, by default `bench --quick`.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/build.sh"

install_packages "${build_packages[@]}"
if [[ -f $root/build/CMakeCache.txt ]]; then
  build fusewright_program
else
  build fusewright_program -DFUSEWRIGHT_TESTS=OFF # So that GoogleTest is not needed.
fi
mention_missing_nvrtc

(($#)) || set -- bench --quick
exec "$root/build/fusewright" "$@"
