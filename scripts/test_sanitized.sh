#!/usr/bin/env bash
# Runs the tests on a library built with AddressSanitizer and UBSan, and the threading tests under ThreadSanitizer.
# An argument, `address` or `thread`, chooses one. Each builds into a folder of that name in build/.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/build.sh"

# build_sanitized NAME TARGET FLAGS [CMAKE OPTIONS]. Instrumented code compiles faster at -Og than at -O0.
build_sanitized() {
  cmake -S "$root" -B "$root/build/$1" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_CXX_FLAGS="-Og $3" -DFUSEWRIGHT_UNITY=ON -DFUSEWRIGHT_PROGRAM=OFF "${@:4}"
  cmake --build "$root/build/$1" --parallel "$(nproc)" --target "$2"
} >&2

address() {
  local checks="-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
  # Checks that are calls compile faster, and those made inline run faster.
  local calls_from=--param=asan-instrumentation-with-call-threshold
  build_sanitized address fusewright "$checks $calls_from=0" -DFUSEWRIGHT_TESTS=OFF \
    "-DFUSEWRIGHT_REFERENCE_OPTIONS=-O2;$calls_from=100000"
  build fusewright_tests_address -DFUSEWRIGHT_TESTS=ON
  # Running out of memory is tested. The leak checker can misjudge the bounds of a loaded library's
  # thread-local storage, and then crashes as it scans a thread that is still running.
  ASAN_OPTIONS=allocator_may_return_null=1:intercept_tls_get_addr=0 UBSAN_OPTIONS=print_stacktrace=1 \
    LD_LIBRARY_PATH=$root/build/address${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    run_ctest "$root/build" -C address -R '^address_'
}

thread() {
  # It must see the tests' own atomics, so they are compiled again.
  build_sanitized thread fusewright_tests -fsanitize=thread -DFUSEWRIGHT_TEST_FILES=threads_test.cpp
  run_ctest "$root/build/thread" -R '^(host|emulator)\.'
}

install_packages "${build_packages[@]}" "${test_packages[@]}"
case ${1-} in
  address | thread) "$1" ;;
  "") address; thread ;;
  *) echo "usage: $0 [address|thread]" >&2; exit 2 ;;
esac
