#!/usr/bin/env bash
# Install this checkout into .venv. An argument names other extras than onnx, as in: tools/install.sh dev
set -euo pipefail
cd "$(dirname "$0")/.."

[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --editable ".[${1:-onnx}]"

# Each of these comes in several builds that share a folder, so one that is there must stay.
lacks() { .venv/bin/python -c "import importlib.util as u; exit(bool(u.find_spec('$1')))"; }
missing=()
if lacks mmcv; then missing+=("mmcv-lite>=2.0,<2.4"); fi
if lacks onnxruntime; then missing+=("onnxruntime>=1.18"); fi
[ -z "${missing[*]:-}" ] || .venv/bin/python -m pip install "${missing[@]}"

# MMEngine requires the OpenCV build that links libGL, which servers often lack.
if ! .venv/bin/python -c "import cv2" 2>/dev/null; then
    echo "OpenCV does not load here; replacing it by its headless build."
    version=$(.venv/bin/python -m pip show opencv-python | sed -n 's/^Version: //p')
    .venv/bin/python -m pip uninstall --yes opencv-python
    .venv/bin/python -m pip install --force-reinstall --no-deps "opencv-python-headless==$version"
fi
