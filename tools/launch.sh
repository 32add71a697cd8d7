# Sourced by the dist_ and slurm_ scripts.

TOOLS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# The current folder is there for a config's custom_imports.
export PYTHONPATH="$TOOLS/..${PYTHONPATH:+:$PYTHONPATH}:$PWD"

# Use $PYTHON, or else the first Python that has MMEngine: the active one, then the checkout's.
if [ -z "${PYTHON:-}" ]; then
    for candidate in python python3 "$TOOLS/../.venv/bin/python"; do
        if "$candidate" -c 'import importlib.util as u; exit(not u.find_spec("mmengine"))' 2>/dev/null; then
            PYTHON=$candidate
            break
        fi
    done
fi
: "${PYTHON:?no Python with MMEngine was found. Run tools/install.sh, or activate your environment}"

usage() {
    echo "usage: $0 $1" >&2
    exit 2
}

# torchrun_tool TOOL PROCESSES ARGUMENTS...
torchrun_tool() {
    local rendezvous=(--nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}"
        --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}")
    exec "$PYTHON" -m torch.distributed.run "${rendezvous[@]}" --nproc_per_node="$2" \
        "$TOOLS/$1.py" "${@:3}" --launcher pytorch
}

# srun_tool TOOL PARTITION JOB_NAME ARGUMENTS...
# GPUS is the number of processes. With GPUS_PER_NODE=0 they run on CPUs.
srun_tool() {
    local tasks=${GPUS:-8} placement=() extra=()
    local per_node=${GPUS_PER_NODE:-$((tasks < 8 ? tasks : 8))}
    if [ "$per_node" -gt 0 ]; then
        placement=(--gres="gpu:$per_node" --ntasks-per-node="$per_node")
    else
        export CUDA_VISIBLE_DEVICES=
    fi
    read -ra extra <<<"${SRUN_ARGS:-}"
    export MASTER_PORT=${PORT:-${MASTER_PORT:-29500}}
    exec srun --partition="$2" --job-name="$3" --ntasks="$tasks" "${placement[@]}" \
        --cpus-per-task="${CPUS_PER_TASK:-5}" --kill-on-bad-exit=1 "${extra[@]}" \
        "$PYTHON" -u "$TOOLS/$1.py" "${@:4}" --launcher slurm
}
