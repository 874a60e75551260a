PYTHON ?= python3
BIN := .venv/bin
VIDEO ?=
OUT ?= out

# Without cached bytecode, every process that a test starts takes twice as long to load.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.PHONY: help install demo test test-kubernetes test-slow lint format generate check bench soak chaos

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

install: .venv/installed ## Set up .venv with Shoal and its tools

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet --constraint constraints.txt uv; }
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --constraint constraints.txt --editable '.[demo]' --group dev
	java -version 2>/dev/null || $(BIN)/uv pip install --quiet --python .venv --editable '.[java]'
	touch $@

demo: install ## Turn a video into an HLS stream: make demo [VIDEO=clip.mp4] [OUT=folder]
	$(BIN)/python examples/video/demo.py $(if $(VIDEO),--video "$(VIDEO)") --out "$(OUT)"

test: install ## Run the tests, against a real broker
	$(BIN)/pytest $(ARGS)

test-kubernetes: install ## Run the pod tests, against a real Kubernetes API server
	$(BIN)/pytest tests/kubernetes $(ARGS)

test-slow: install ## Run a short chaos run, and the tests of limits, stored data and other clients
	$(BIN)/pytest tests/chaos $(ARGS)

lint: install ## Check style, types and imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install ## Format the code
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .

generate: install ## Write the schemas, stubs and tables that come from the code
	for tool in tools/generate_*.py; do $(BIN)/python $$tool || exit 1; done

check: lint test test-kubernetes test-slow ## All that CI runs

bench: install ## Measure speed: make bench [ARGS=names]
	$(BIN)/python -m tests.bench $(ARGS)

soak: install ## Run the simulation on many seeds
	$(BIN)/python -m tests.simulation $(ARGS)

chaos: install ## Break real processes under load
	$(BIN)/python -m tests.chaos $(ARGS)
