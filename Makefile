PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# The tests are small, so they run faster side by side on a thread each.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal
# Modules are compiled when they are first imported, and the commands that the tests start must find them so.
unexport PYTHONDONTWRITEBYTECODE
CPU_TORCH := $(shell sed -nE 's/^(torch|torchvision)==.*/&+cpu/p' constraints.txt)

.PHONY: demo environments lint pytest quick test

demo: .venv/installed
	$(BIN)/python tools/train.py configs/demo.py
	$(BIN)/python tools/test.py work_dirs/demo --work-dir work_dirs/demo \
		--show-dir work_dirs/demo/pictures --cfg-options log_level=ERROR > /dev/null
	@echo "Images, with the ground truth on the left and the detections on the right: work_dirs/demo/pictures"

quick: lint
	$(PYTEST) -m "not trains"

# The linters use one core, so they run beside the tests.
test: .venv/installed
	$(MAKE) --jobs 2 lint pytest

pytest: .venv/installed
	$(PYTEST)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The oldest environments that are supported. This needs micromamba.
CONDA := micromamba create --yes --quiet --channel conda-forge
environments: .envs/torch2.1 .envs/torch2.6
	for environment in $^; do benchmarks/environment.sh $$environment || exit; done

.envs/torch2.1:
	$(CONDA) --prefix $(CURDIR)/$@ python=3.10 'pytorch=2.1=cpu*' 'mmcv=2.1.0=cpu*' torchvision mmdet pip

.envs/torch2.6:
	$(CONDA) --prefix $(CURDIR)/$@ python=3.11 'pytorch=2.6=cpu*' torchvision pip
	$@/bin/python -m pip install --quiet mmcv-lite==2.2.0 mmdet==3.3.0 mmengine

# With no NVIDIA driver, take PyTorch's CPU build if the package index has it. It spares gigabytes of CUDA libraries.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@command -v nvidia-smi > /dev/null || $(INSTALL) $(CPU_TORCH) 2> /dev/null \
		|| echo "The package index has no separate CPU build of PyTorch; installing the default one."
	$(INSTALL) --editable ".[lite,onnx,dev]"
	touch $@
