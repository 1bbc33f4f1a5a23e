#!/usr/bin/env bash
# Packages the library that is already in build/, installs it with PyTorch into build/python-venv, and runs
# ruff, mypy and pytest. The first run downloads about 3 GB. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/build.sh"
cd "$root"

if [[ ! -f build/libfusewright.so || ! -f build/fusewright ]]; then
  echo "There is no library in build/ yet; run scripts/test.sh --all, which builds it first." >&2
  exit 1
fi
python3 -c 'import ensurepip, sysconfig; open(sysconfig.get_config_h_filename())' 2>/dev/null ||
  install_packages python3-venv python3-dev

export VIRTUAL_ENV=$root/build/python-venv
export PATH=$VIRTUAL_ENV/bin:$PATH
# uv installs PyTorch several times faster than pip does, partly by leaving its bytecode to the first import.
unset PYTHONDONTWRITEBYTECODE PYTHONPATH
if [[ ! -x $VIRTUAL_ENV/bin/uv ]]; then
  python3 -m venv "$VIRTUAL_ENV"
  pip install --quiet --disable-pip-version-check uv
fi
uv pip install --quiet --requirement python/tests/requirements.txt --reinstall-package fusewright . \
  --config-settings-package "fusewright:cmake.define.FUSEWRIGHT_BUILD_DIR=$root/build"

ruff check --no-cache .
ruff format --no-cache --check python bench
mypy --cache-dir build/mypy python/fusewright bench/*.py
OMP_NUM_THREADS=1 pytest -q -o cache_dir=build/pytest "$@"
