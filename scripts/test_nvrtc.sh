#!/usr/bin/env bash
# Compiles the golden and fuzzed kernels to cubins with the oldest NVRTC that the library accepts, and with the newest.
# It downloads both from PyPI into build/nvrtc, and needs no GPU.
set -euo pipefail
cd "$(dirname "$0")/../build"

if [[ ! -x python-venv/bin/uv || ! -x tests/fusewright_tests ]]; then
  echo "Run scripts/test.sh --all first, which builds the tests and installs uv." >&2
  exit 1
fi
python-venv/bin/uv pip install --quiet --python python-venv --target nvrtc \
  nvidia-cuda-nvrtc-cu12==12.0.76 'nvidia-cuda-nvrtc~=13.5'

# With a driver, the library would refuse an NVRTC of a later major version than the driver's.
export FUSEWRIGHT_LIBCUDA=/dev/null
printf '%s\0' "$PWD"/nvrtc/nvidia/*/lib/libnvrtc.so.* | xargs -0 -P 2 -I {} \
  env FUSEWRIGHT_LIBNVRTC={} tests/fusewright_tests --gtest_brief=1 --gtest_filter='GeneratedCuda.*:RealNvrtc.*' |
  tee nvrtc.log
! grep -q SKIPPED nvrtc.log
