VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

# Compiling only the modules that are imported, once, saves minutes of installing.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint=requirements.lock

.PHONY: demo test test-all accelerator-check gpu-wheels lock

demo: .venv/.installed
	$(BIN)/fashion-its train --data=synthetic --workdir=runs/demo
	$(BIN)/fashion-its evaluate --workdir=runs/demo
	$(BIN)/fashion-its recommend --workdir=runs/demo --history=synthetic --format=html > runs/demo.html
	$(BIN)/fashion-its recommend --workdir=runs/demo --history=synthetic --top=3 | head -13
	@echo "These posts are synthetic. The gallery is runs/demo.html."

test: MARKS := not slow
test test-all: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist=loadfile -m "$(MARKS)"

# Compiles every preset that trains for an H100, and lowers it for a TPU, with neither at hand.
accelerator-check: .venv/.installed-cuda
	for preset in default paper quick pod pcd brands; do for target in h100 tpu; do \
		echo "$$preset, $$target"; \
		$(BIN)/fashion-its estimate --config=$$preset --target=$$target --devices=8 --posts=120000 || exit; \
	done; done

# What benchmarks/gpu.sh needs beyond an image with JAX, Flax, Orbax, PyTorch, pytest and SciPy's kin.
gpu-wheels: | $(BIN)/python
	$(BIN)/python -m pip download --quiet --no-deps --constraint=requirements.lock --dest=wheels \
		polars polars-runtime-32 wordsegment tensorboardX ml-collections beartype

# JAX's tpu extra names its libtpu, so the pin of JAX settles that.
lock:
	uv pip compile setup.py --extra=dev --extra=cuda --universal --python-version=$(VERSION) --upgrade \
		--no-header --no-annotate --strip-extras --output-file=requirements.lock

.venv/.installed: setup.py requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: setup.py requirements.lock | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.installed

.venv/.installed-cuda: setup.py requirements.lock | $(BIN)/python
	$(INSTALL) --editable '.[cuda]'
	touch $@ .venv/.installed

$(BIN)/python:
	$(PYTHON) -m venv .venv
