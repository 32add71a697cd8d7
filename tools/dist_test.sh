#!/usr/bin/env bash
# Test on several processes. Takes the same variables as dist_train.sh.
set -e
source "$(dirname "$0")/launch.sh"
[ $# -ge 3 ] || usage "CONFIG CHECKPOINT PROCESSES [options of test.py]"
torchrun_tool test "$3" "$1" "$2" "${@:4}"
