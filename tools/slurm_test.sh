#!/usr/bin/env bash
# Test under Slurm. Takes the same variables as slurm_train.sh.
set -e
source "$(dirname "$0")/launch.sh"
[ $# -ge 4 ] || usage "PARTITION JOB_NAME CONFIG CHECKPOINT [options of test.py]"
srun_tool test "$@"
