# DGL's wheels stop at Python 3.11, so that one is preferred. Later Pythons use the torch sampler.
PYTHON ?= $(shell python3.11 -c 'print("python3.11")' 2>/dev/null || echo python3)
BIN := .venv/bin
INSTALLED := .venv/.installed
PEERS := .venv-peers
COMPILE := $(BIN)/python -m compileall -qq -x '/(tests|rllib)/'

.PHONY: install compile-training compile-rules run test lint bench

install: $(INSTALLED)

# torch goes first and by its exact version, so that no other package pulls in a different build.
# Bytecode compiles beside pip, which would do it on one core. Some packages ship files that are not meant to compile.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt torch==2.13.0
	$(COMPILE) .venv/lib & $(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]' && wait
	$(COMPILE) -j 0 .venv/lib kg_dist || true
	$(MAKE) --no-print-directory --jobs 2 compile-training compile-rules
	touch $@

# Numba compiles a kernel at its first use and caches it, so that the user's first run need not wait.
compile-training:
	$(BIN)/kg-dist self-check model.encoder=plain cluster.gpu=false > /dev/null

compile-rules:
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
	  $(BIN)/kg-dist run train.epochs=1 cluster.engine=local cluster.kernels=eager --out "$$folder/run" > /dev/null 2>&1

$(PEERS)/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet torch==2.13.0
	$(PEERS)/bin/pip install --quiet --requirement $<
	touch $@

bench: $(INSTALLED) $(PEERS)/.installed
	$(BIN)/python benchmarks/speed.py $(PEERS)/bin/python $(ARGS)

run: $(INSTALLED)
	$(BIN)/python pipeline/run.py cluster.workers=2 $(ARGS)

# Two files at a time. Threads that spin while they wait would take the other one's core.
test: $(INSTALLED)
	OMP_WAIT_POLICY=passive PYTHONPATH="$(CURDIR)/tests/startup" \
	  $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
