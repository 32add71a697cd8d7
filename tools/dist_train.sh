#!/usr/bin/env bash
# Train on several processes: one a GPU over NCCL, or on CPUs over gloo.
# NNODES, NODE_RANK, MASTER_ADDR and PORT join several machines.
set -e
source "$(dirname "$0")/launch.sh"
[ $# -ge 2 ] || usage "CONFIG PROCESSES [options of train.py]"
torchrun_tool train "$2" "$1" "${@:3}"
