#!/usr/bin/env bash
# Install what is needed into .venv, then lint, check types and test. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

# Compiling every module of torch takes minutes, so let Python compile and keep those that it loads.
unset PYTHONDONTWRITEBYTECODE
PIP_COMPILE=0 bash tools/install.sh dev
export PATH="$PWD/.venv/bin:$PATH"
# One of mim's dependencies, which it never imports, would pin an old setuptools.
python -m pip install --quiet --no-deps openmim
ruff check .
ruff format --check .
lint-imports
mypy & # It uses one core, so the tests start meanwhile.
types=$!
# glibc would hand each large tensor back to the kernel, and then fault its pages in again.
export MALLOC_MMAP_THRESHOLD_=$((1 << 26)) MALLOC_TRIM_THRESHOLD_=$((1 << 29))
OMP_NUM_THREADS=1 pytest --numprocesses=2 --dist=worksteal "$@"
wait "$types" || { echo "mypy failed; see above." >&2 && exit 1; }
