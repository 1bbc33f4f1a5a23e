#!/usr/bin/env bash
# Installs what is missing, builds into build/, and runs the tests.
# Arguments that start with -D go to CMake, and the others to ctest: `scripts/test.sh -R emulator`.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/build.sh"

for_cmake=() for_ctest=()
for argument; do
  if [[ $argument == -D* ]]; then for_cmake+=("$argument"); else for_ctest+=("$argument"); fi
done

install_packages "${build_packages[@]}" "${test_packages[@]}"
build all -DFUSEWRIGHT_TESTS=ON "${for_cmake[@]}"
mention_missing_nvrtc
exec ctest --test-dir "$root/build" --parallel "$(nproc)" --output-on-failure --no-tests=error "${for_ctest[@]}"
