#!/usr/bin/env bash
# Runs the CUDA tests, and then measures each GPU row of docs/performance.md, one process at a time.
#
#     benchmarks/gpu.sh FAST_MODEL AQUARIUM YOLO_PYTHON
#
# FAST_MODEL is a trained fast preset, AQUARIUM the dataset's directory, and YOLO_PYTHON an interpreter with Ultralytics.
# Each step has a timeout, and together they take under 8 minutes. A step that fails does not stop the others.
set -uo pipefail
model=$(realpath "${1:?}") data=$(realpath "${2:?}") yolo_python=$(realpath --no-symlinks "${3:?}")
cd "$(dirname "$0")/.." || exit
images=("$data"/images/*.jpg)
status=0

run_step() {
    echo "== ${*:2:6}"
    timeout "$1" python "${@:2}" || status=$?
}

run_step 120 -m pytest --quiet -k cuda tests/cli/test_acceleration.py tests/models/dense_heads
run_step 60 tools/benchmark.py compact --device cuda --rounds 15
for batch_size in 1 32; do
    run_step 50 benchmarks/against_yolo.py "$yolo_python" --model "$model" --device cuda --batch-size $batch_size \
        --images "${images[@]:0:32}"
done
run_step 190 tools/train.py --data "$data" --work-dir work_dirs/gpu
exit $status
