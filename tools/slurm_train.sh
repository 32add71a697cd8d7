#!/usr/bin/env bash
# Train under Slurm. Reads GPUS, GPUS_PER_NODE, CPUS_PER_TASK, SRUN_ARGS and PORT.
set -e
source "$(dirname "$0")/launch.sh"
[ $# -ge 4 ] || usage "PARTITION JOB_NAME CONFIG WORK_DIR [options of train.py]"
srun_tool train "$1" "$2" "$3" --work-dir "$4" "${@:5}"
