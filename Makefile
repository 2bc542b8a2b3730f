# Each target sets up what it needs. Only Rust, Python 3.11 or later, and make must be installed.

PYTHON ?= python3
VENV := $(CURDIR)/.venv
BIN := .venv/bin

# Outside the checkout, so that a fresh clone reuses the long first build of the dependencies.
export CARGO_TARGET_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/slicehouse/target
export VIRTUAL_ENV := $(VENV)
export PYO3_PYTHON := $(VENV)/bin/python
export PATH := $(VENV)/bin:$(PATH)
# maturin refuses to choose between a virtual environment and an active conda one.
unexport CONDA_PREFIX

.PHONY: demo test bench notebooks fuzz lint build
.NOTPARALLEL:

demo: build
	$(BIN)/slicehouse demo $(ARGS)

test: .venv/test.installed .venv/dbt/installed build
	cargo test --release --workspace
	$(BIN)/python -m pytest $(ARGS)

bench: .venv/bench.installed build
	$(BIN)/python -m benchmarks $(ARGS)

notebooks: .venv/test.installed build
	$(BIN)/python notebooks/refresh.py $(ARGS)

# Runs every fuzz target, or those in ARGS, for ten minutes.
fuzz: .venv/test.installed build
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/rust/fuzz/instrument cargo build --release --workspace --bins --features slicehouse-fuzz/libfuzzer
	$(BIN)/python rust/fuzz/run.py $(CARGO_TARGET_DIR)/release/fuzz $(CARGO_TARGET_DIR)/fuzz 600 $(ARGS)

lint: .venv/lint.installed build
	cargo fmt --check
	cargo clippy --release --workspace --all-targets -- -D warnings
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict python

build: .venv/build.installed
	$(BIN)/maturin develop --release

.venv/%.installed: pyproject.toml | .venv/created
	$(BIN)/python -m pip install --quiet --group $*
	@touch $@

.venv/dbt/installed: pyproject.toml | .venv/created
	$(BIN)/python -m venv --without-pip .venv/dbt
	$(BIN)/python -m pip --python .venv/dbt/bin/python install --quiet --group dbt
	@touch $@

# pip reads dependency groups from 25.1 on.
.venv/created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	@touch $@
