#!/usr/bin/env bash
# On a machine with a GPU: run the CUDA tests and every stage, then print the table for
# docs/speed.md. It needs no data and no network, after: tools/install.sh dev
# With DEVICE=cpu it rehearses the same steps on a simulated device.
set -euo pipefail
source "$(dirname "$0")/launch.sh"
cd "$TOOLS/.."

device=${DEVICE:-cuda} failed=0
tests="cuda or nccl" rows=(step-mobilefacenet step-iresnet18 bea-kd sampled hypersface search)
if [ "$device" = cpu ]; then
    tests="simulated" rows=(bea-kd search)
else
    "$PYTHON" -c '
import sys, torch
from mmhyperface.compat.devices import cuda_fault
sys.exit(cuda_fault() or (None if torch.cuda.is_available() else "There is no GPU to check."))'
fi

"$PYTHON" -m pytest --quiet --numprocesses=2 -k "$tests" tests/engine tests/apis >&2 || failed=1
"$PYTHON" benchmarks/speed.py --device "$device" "${rows[@]}" || failed=1
echo
echo "On a GPU, the targets are 1.2× or more for a training step, and 0.91× or more for a BEA-KD step"
echo "from the cache against the student alone. The check took $SECONDS s."
exit "$failed"
