PYTHON ?= python3
PYTHONS ?= $(PYTHON)
VENV ?= .venv
REPEATS ?= 1
BIN := $(VENV)/bin
READY := $(VENV)/.installed

# Without bytecode files, each of the many runs below would compile Domicile's own source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-software test-random test-install fuzz growth round-trip lint format bench clean

demo: $(READY)
	$(BIN)/domicile run examples/mandelbrot.cs

test: $(READY)
	$(BIN)/pytest --numprocesses auto

test-all: $(READY)
	DOMICILE_TEST_ALL=1 $(BIN)/pytest --numprocesses auto

test-software: $(READY)
	$(BIN)/pytest tests/software/test_*.py

test-random: $(READY)
	PYTHONPATH=tests $(BIN)/python -m random_programs $(or $(COUNT),1000) --first $(or $(FIRST),0)

test-install:
	$(PYTHON) tests/support/install_check.py $(PYTHONS)

fuzz: $(READY)
	PYTHONPATH=tests $(BIN)/python -m fuzzing $(ONLY)

growth: $(READY)
	PYTHONPATH=tests $(BIN)/python -m fuzzing.scaling $(ONLY)

round-trip: $(READY)
	$(BIN)/python tests/support/round_trip.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(VENV)/.bench-installed
	$(BIN)/python benchmarks/run.py --repeats $(REPEATS) $(ONLY)

clean:
	rm -rf build $(VENV)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(VENV)/.bench-installed: $(READY)
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	touch $@
