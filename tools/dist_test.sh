#!/usr/bin/env bash
# tools/test.py on multiple processes. For multiple nodes, set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
set -euo pipefail

# MODEL is one argument, or two if the first is a config.
num_model_args=1
[[ ${1:-} =~ \.(py|json|ya?ml)$ ]] && num_model_args=2
num_processes=${*:num_model_args+1:1}
if [[ ! $num_processes =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 MODEL PROCESSES [flags of test.py]" >&2
    exit 2
fi
exec torchrun --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" --nproc-per-node "$num_processes" \
    --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
    "$(dirname "$0")/test.py" "${@:1:num_model_args}" --launcher pytorch "${@:num_model_args+2}"
