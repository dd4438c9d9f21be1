#!/usr/bin/env bash
# Install the plugin into the environment at $1, check that no installed package is replaced, and train, test and predict.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
bin=$(cd "$1" && pwd)/bin
cd "$(mktemp -d)"
trap 'rm -r "$PWD"' EXIT
export GA_PLUGIN_CACHE=$PWD/cache

list_packages() { "$bin/python" -m pip list --format freeze --exclude ga-plugin | sort; }
list_packages > packages_before
"$bin/python" -m pip install --quiet "$checkout"
if list_packages | comm -23 packages_before - | grep .; then
    echo "Installing the plugin replaced the packages above." >&2
    exit 1
fi
grep -iE '^(torch|numpy|.*mmcv.*|.*mmdet.*|.*mmengine)==' packages_before | xargs

"$bin/ga-plugin" train demo.py --max-iters 20 --work-dir demo > log
"$bin/ga-plugin" train presets/fast.py --max-iters 10 --image-size 192 --work-dir preset >> log \
    --train-ann work_dirs/shapes/seed1-30/annotations.json --val-ann work_dirs/shapes/seed1-30/annotations.json \
    --cfg-options model.backbone.pretrained=False
for run in demo preset; do
    "$bin/ga-plugin" test $run/iter_*.pth --work-dir tested_$run >> log
    test -s $run/report.html
    cmp $run/metrics.json tested_$run/metrics.json
    "$bin/ga-plugin" predict $run work_dirs/shapes/seed1-30/1-0001.png --out-dir predictions_$run >> log
done

# MMDetection's own train.py, which builds the optimizer without our runner.
mmdet_directory=$("$bin/python" -c "from importlib.util import find_spec; print(*find_spec('mmdet').submodule_search_locations)")
"$bin/python" -c "import ga_plugin, runpy; runpy.run_path('$mmdet_directory/.mim/tools/train.py', run_name='__main__')" \
    "$checkout/configs/demo.py" --work-dir mmdet_run --cfg-options train_cfg.max_epochs=1 \
    train_dataloader.dataset.num_images=8 val_dataloader.dataset.num_images=2 >> log
test -s mmdet_run/epoch_1.pth
echo "Training, testing and prediction succeeded."
