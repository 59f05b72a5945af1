# Needs only Python 3.11 or newer, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
# The release that the tests are run with.
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# An editable install follows Python edits at once; these need a new one.
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(shell find agenttrace -name '*.[ch]')
export LOGS PEOPLE LOGGED_PEOPLE

.PHONY: demo reference test lint benchmarks conformance conformance-older floors dist

demo: $(VENV)/.installed
	@$(BIN)/agenttrace demo $${LOGS:+"$$LOGS"} $${PEOPLE:+--people "$$PEOPLE"} \
		$${LOGGED_PEOPLE:+--logged-people "$$LOGGED_PEOPLE"}

# From the docstrings, options and registries. Every result inherits the methods in base.results.
reference: $(VENV)/.installed
	$(INSTALL) pdoc
	$(BIN)/python -m pdoc --docformat numpy --no-show-source -o build/reference \
		agenttrace agenttrace.base.results agenttrace_predictors agenttrace_predictors.gateway
	$(BIN)/python -m typer agenttrace.cli.main utils docs --name agenttrace --output build/reference/commands.md
	$(BIN)/agenttrace list > build/reference/names.txt
	@echo "Open build/reference/index.html for Python, and commands.md and names.txt beside it."

# With two workers on two cores, OpenMP's and OpenBLAS's further threads would only spin.
test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Each once, on a tiny input, to show that it still runs. The figures mean nothing.
benchmarks: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/smoke.py

# The simulator, the gateway and printed commands against real engines, which need no GPU for this.
conformance:
	$(MAKE) $(VENV)-conformance/.installed-engines VENV=$(VENV)-conformance
	$(VENV)-conformance/bin/python -m pytest -q conformance $(CONFORMANCE_OPTIONS)

# The plug-in on the older of the vLLM releases that it knows. Run `make conformance` first.
conformance-older:
	$(VENV)-conformance/bin/python -m pip install --quiet --no-deps --upgrade --target build/older-vllm vllm==0.34.0
	PYTHONPATH=build/older-vllm $(VENV)-conformance/bin/python -m pytest -q \
		$(patsubst %,conformance/test_plugin_%.py,eviction faults pacing serving)

# The tests, with the oldest release of each required library that pyproject.toml allows. The
# linters stay out, since they need newer ones.
floors:
	$(PYTHON) -m venv --clear build/floors
	sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml > build/floors/pins.txt
	build/floors/bin/pip install --quiet -c build/floors/pins.txt $(TORCH) -e '.[all]' hypothesis pytest-xdist
	build/floors/bin/python -m pytest -q -n 2 --dist loadfile

# The wheel is built from the sdist, which proves the sdist whole.
dist: | $(BIN)/pip
	$(INSTALL) build
	$(BIN)/python -m build

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("agenttrace needs Python 3.11 or newer, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILD_INPUTS) | $(BIN)/pip
	@echo "Installing into $(VENV). The first time takes a few minutes."
	@$(INSTALL) -e .
	@touch $@

# s3fs and moto need one narrow range of botocore. pip finds it for the two alone, but gives up when
# it must resolve all the rest with them.
$(VENV)/.installed-dev: $(BUILD_INPUTS) | $(BIN)/pip
	$(INSTALL) $(TORCH)
	$(INSTALL) s3fs 'moto[s3]'
	$(INSTALL) -e '.[all,dev]'
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-engines: $(BUILD_INPUTS) conformance/requirements.txt | $(BIN)/pip
	$(INSTALL) $(TORCH) pytest
	$(INSTALL) -e .
	$(INSTALL) --no-deps --only-binary :all: -r conformance/requirements.txt
	@touch $@
