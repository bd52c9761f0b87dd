# Each target sets up what it needs in .venv. The only prerequisite is Python 3.11 or later.

PYTHON ?= $(shell for python in python3 python3.11 python3.12 python3.13 python3.14; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-brokers lint

demo: $(VENV)/.demo
	$(BIN)/rulwatch demo $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 $(ARGS)

# The slower tests on RabbitMQ, NATS and aedes; docs/brokers.md says what they need.
test-brokers: $(VENV)/.dev
	$(BIN)/pytest -m other_brokers tests/end_to_end $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(if $(PYTHON),,$(error No Python 3.11 or later found; install one, or name it with PYTHON=))
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[demo]'
	touch $@

# The shipped bundles were trained and exported with this release of torch.
$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]' 'torch==2.13.0'
	touch $@ $(VENV)/.demo
