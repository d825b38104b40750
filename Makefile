PYTHON ?= python3
BIN := .venv/bin

# Compiling only the modules that are imported, once, saves minutes of installing.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint=requirements.lock

.PHONY: demo test lock

demo: .venv/.installed
	$(BIN)/fashion-its train --data=synthetic --workdir=runs/demo
	$(BIN)/fashion-its evaluate --workdir=runs/demo
	$(BIN)/fashion-its recommend --workdir=runs/demo --history=synthetic --format=html > runs/demo.html
	$(BIN)/fashion-its recommend --workdir=runs/demo --history=synthetic --top=3 | head -13
	@echo "These posts are synthetic. The gallery is runs/demo.html."

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist=loadfile

lock:
	uv pip compile setup.py --extra=dev --universal --python-version=3.11 --no-header --no-annotate \
		--strip-extras --output-file=requirements.lock

.venv/.installed: setup.py requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: setup.py requirements.lock | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.installed

$(BIN)/python:
	$(PYTHON) -m venv .venv
