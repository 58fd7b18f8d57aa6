# make run EXTRAS=cuda adds the HIP back end on NVIDIA, and EXTRAS=rocm on AMD.
PYTHON ?= python3
EXTRAS ?=
SERVE_FLAGS ?=
PYTEST_FLAGS ?=

BIN := .venv/bin
comma := ,
with_extras = .venv/installed-$(1)$(if $(EXTRAS),$(comma)$(EXTRAS))

.PHONY: run setup test test-unit lint

run: setup
	-$(BIN)/opgauge run --suite smoke
	$(BIN)/opgauge serve $(SERVE_FLAGS)

setup: $(call with_extras,gguf$(comma)onnx)
	@scripts/system-packages run

test: $(call with_extras,dev)
	@scripts/system-packages test
	@scripts/conda-packages .venv/drivers
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(PYTEST_FLAGS)

test-unit: $(call with_extras,dev)
	$(BIN)/pytest --numprocesses 2 tests/unit $(PYTEST_FLAGS)

lint: $(call with_extras,dev)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "opgauge needs Python 3.11 or later: make PYTHON=python3.11")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/system-packages venv
	$(PYTHON) -m venv .venv
