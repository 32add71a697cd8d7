#!/usr/bin/env bash
# Install what is needed into .venv, then lint, check types and test. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

bash tools/install.sh dev
export PATH="$PWD/.venv/bin:$PATH"
ruff check .
ruff format --check .
mypy
lint-imports
OMP_NUM_THREADS=1 pytest --numprocesses=2 --dist=worksteal "$@"
