#!/usr/bin/env bash
# Runs the tests on a library built with AddressSanitizer and UBSan, and the threading tests under ThreadSanitizer.
# An argument, `address` or `thread`, chooses one. cmake/sanitizers.cmake says what each instruments.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/build.sh"

case ${1-} in
  address | thread | "") ;;
  *) echo "usage: $0 [address|thread]" >&2; exit 2 ;;
esac

install_packages "${build_packages[@]}" "${test_packages[@]}"
build "${1:-sanitized}_tests" -DFUSEWRIGHT_TESTS=ON
# Running out of memory is tested. The leak checker can misjudge the bounds of a loaded library's
# thread-local storage, and then crashes as it scans a thread that is still running.
ASAN_OPTIONS=allocator_may_return_null=1:intercept_tls_get_addr=0 UBSAN_OPTIONS=print_stacktrace=1 \
  run_ctest "$root/build" -C sanitized -R "^(${1:-address|thread})_"
