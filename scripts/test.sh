#!/usr/bin/env bash
# Installs what is missing, builds into build/, and runs the tests.
# With --all, the sanitizers and the Python tests follow.
# Arguments that start with -D go to CMake, and the others to ctest: `scripts/test.sh -R emulator`.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/build.sh"

all=false for_cmake=() for_ctest=()
for argument; do
  case $argument in
    --all) all=true ;;
    -D*) for_cmake+=("$argument") ;;
    *) for_ctest+=("$argument") ;;
  esac
done

install_packages "${build_packages[@]}" "${test_packages[@]}"
if ! $all; then
  build all -DFUSEWRIGHT_TESTS=ON "${for_cmake[@]}"
  mention_missing_nvrtc
  run_ctest "$root/build" "${for_ctest[@]}"
  exit
fi

# The Python tests use one core for a long time, so they start as soon as they can, and the rest gives way to them.
build python_tests_need -DFUSEWRIGHT_TESTS=ON "${for_cmake[@]}"
"$root/scripts/test_python.sh" >"$root/build/python.log" 2>&1 &
python_tests=$!
status=0
nice "$0" "${for_ctest[@]}" || status=$?
nice "$root/scripts/test_sanitized.sh" || status=$?
wait "$python_tests" || status=$?
cat "$root/build/python.log"
exit "$status"
