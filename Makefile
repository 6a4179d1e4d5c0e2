# Each target makes its own environment in .venv, and builds the extension when that has changed.
#
#   make demo [DATA=folder]   train a small network through two loaders
#   make test [ARGS=...]      the tests; with EXTRAS=test,peers also those against DALI
#   make lint                 ruff, mypy and the import rules
#   make bench DATA=folder    compare with DALI, the PyTorch DataLoader and Ray Data

PYTHON ?= python3
EXTRAS ?= test
VENV := .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(wildcard raydali/_kernels/csrc/*)

.PHONY: demo test lint bench toolchain
.PRECIOUS: $(VENV)/.with-%

demo: $(VENV)/.with-train
	$(BIN)/python tools/loopback.py $(BIN)/python examples/train.py $(if $(DATA),"$(DATA)")

test: $(VENV)/.with-$(EXTRAS)
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(VENV)/.with-test,peers
	$(if $(DATA),,$(error Name a folder of class folders, as in: make bench DATA=imagenet/val))
	$(BIN)/python tools/loopback.py $(BIN)/python benchmarks/throughput.py "$(DATA)"
	$(BIN)/python tools/loopback.py $(BIN)/python benchmarks/memory.py "$(DATA)"
	$(BIN)/python tools/loopback.py $(BIN)/python benchmarks/recovery.py "$(DATA)"

$(VENV)/.with-%: $(BUILD_INPUTS) | toolchain $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@

$(BIN)/pip: | toolchain
	$(PYTHON) -m venv $(VENV)

toolchain:
	@command -v $(firstword $(CXX)) >/dev/null || \
	  { echo "A C++ compiler is missing: install g++ (apt) or gcc-c++ (dnf)." >&2; exit 1; }
	@$(CXX) $(CPPFLAGS) -E -include stdio.h -include jpeglib.h -x c++ /dev/null >/dev/null 2>&1 || \
	  { echo "jpeglib.h is missing: install libjpeg-dev (apt) or libjpeg-turbo-devel (dnf)." >&2; exit 1; }
