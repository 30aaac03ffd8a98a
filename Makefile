PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# Set UV to the path of uv, and it installs in place of pip, several times as fast.
install = $(if $(UV),$(UV) pip install --compile-bytecode --python $(1),$(1)/bin/pip install) --quiet --editable

# Without bytecode on disk, each process would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: dev test test-system test-cluster lint bench pictures reference

dev: $(VENV)/.app
	$(BIN)/langgraph dev --n-jobs-per-worker 10 --no-reload $(ARGS)

# More workers than two cores could keep busy, since many tests wait for a server's timers.
test: $(VENV)/.dev
	$(BIN)/pytest -n 5 $(ARGS)

# Needs Chromium, Firefox ESR, nginx, PostgreSQL, PgBouncer, git and Node.js 22+.
test-system: $(VENV)/.dev
	$(BIN)/pytest -n 4 -m system $(ARGS)

# Needs Python 3.12+, PostgreSQL and Redis.
test-cluster: .venv-cluster/.ready
	.venv-cluster/bin/pytest -n 3 -m cluster $(ARGS)

# Needs Node.js 20+, for the pages' scripts.
lint: $(VENV)/.dev node_modules/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache
	npm run --silent lint

# With no ARGS it also runs the cluster's, which needs what test-cluster does.
bench: $(VENV)/.dev $(if $(ARGS),,.venv-cluster/.ready)
	$(BIN)/python -m benchmarks $(ARGS)
	$(if $(ARGS),,.venv-cluster/bin/python -m benchmarks.cluster speed)

# Needs Chromium.
pictures: $(VENV)/.dev
	$(BIN)/python -m scripts.pictures

# Writes docs/reference from the code.
reference: $(VENV)/.dev
	$(BIN)/python -m scripts.reference

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.app: pyproject.toml | $(BIN)/pip
	$(call install,$(VENV)) .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(call install,$(VENV)) '.[dev]'
	touch $@ $(VENV)/.app

node_modules/.ready: package.json
	npm install --silent --no-audit --no-package-lock --ignore-scripts
	touch $@

CLUSTER_PYTHON ?= $(PYTHON)
.venv-cluster/.ready: pyproject.toml
	$(CLUSTER_PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and "Aegra needs Python 3.12+: set CLUSTER_PYTHON")'
	$(CLUSTER_PYTHON) -m venv .venv-cluster
	$(call install,.venv-cluster) '.[dev,cluster]'
	touch $@
