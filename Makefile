ifeq ($(OS),Windows_NT)
$(error Climber cannot run on Windows. Use Linux, macOS, or WSL (`wsl --install`))
endif

PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALLED := .venv/.installed
READY := .venv/.ready
OUTSIDE := .venv/outside

.PHONY: demo test test-outside lint bench docs sample pipelines constraints

demo: $(INSTALLED)
	$(BIN)/climber demo

# The tests start Climber hundreds of times, and bytecode may not be written by itself.
PYTEST := $(BIN)/python -m compileall -q climber && $(BIN)/python -m pytest -n 2 --dist loadfile -q

test: $(READY)
	$(PYTEST) -m "not slow"

# Tests with other people's frameworks, services and data, and others that take long.
test-outside: $(READY) $(OUTSIDE)/inspect/.ready $(OUTSIDE)/promptfoo/.ready
	$(PYTEST) -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# About two hours on two cores. WORLDS=10 gives a quicker look. docs/benchmarks.md explains each part.
WORLDS ?= 40
BANKING77 ?= ../shared/banking77
bench: $(READY)
	$(BIN)/python benchmarks/climb.py gain --worlds $(WORLDS) --plot docs/images/gain.svg
	$(BIN)/python benchmarks/climb.py gain --worlds 20 --world rentals --budgets 1000
	$(BIN)/python benchmarks/climb.py gain --worlds $(WORLDS) --world landscape
	$(BIN)/python benchmarks/climb.py forced --worlds 200 --budgets 220
	$(BIN)/python benchmarks/climb.py null --worlds $(WORLDS)
	$(BIN)/python benchmarks/climb.py null --worlds 10 --nights 20 --budgets 200
	$(BIN)/python benchmarks/backtest.py gain
	$(BIN)/python benchmarks/backtest.py gain --no-detectors
	$(BIN)/python benchmarks/backtest.py forced --worlds 200 --traces 150 --budget 200
	$(BIN)/python benchmarks/backtest.py edits --worlds 10 --traces 300 --budget 400
	$(BIN)/python benchmarks/backtest.py screen --worlds 10 --traces 450 --budget 280
	$(BIN)/python benchmarks/rules.py worlds
	$(BIN)/python benchmarks/gate.py
	$(BIN)/python benchmarks/suite.py gain --worlds $(WORLDS)
	$(BIN)/python benchmarks/suite.py looks
	$(BIN)/python benchmarks/leaks.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/kills.py
	$(BIN)/python benchmarks/banking77.py $(BANKING77)

# Rewrites the generated pages of docs/.
docs: $(READY)
	$(BIN)/python docs/reference/generate.py

# Rewrites the sample packet from a night on the demo.
sample: $(READY)
	folder=$$(mktemp -d) && $(BIN)/climber demo $$folder --seed 1 \
		&& cp $$folder/candidates/*/packet.md candidates/ && rm -rf $$folder

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

# The tests also need the libraries whose agents and traces they try.
$(READY): $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The eval tools are kept apart from Climber, as a user's would be. If one cannot be installed, its tests skip.
$(OUTSIDE)/inspect/.ready: | $(INSTALLED)
	-$(PYTHON) -m venv $(@D) && $(@D)/bin/python -m pip install --quiet \
		inspect-ai==0.3.298 openai==3.76.1 pytest==9.2.0 pytest-asyncio && touch $@

# The last series of promptfoo that runs on Node 20. Of its many optional packages, it needs only SQLite's.
NPM = npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts --omit=optional --prefix
$(OUTSIDE)/promptfoo/.ready: | $(INSTALLED)
	-$(NPM) $(@D) promptfoo@0.121.20 && $(NPM) $(@D) $$(node -p "const { platform, arch } = process; \
		['@libsql/', platform, '-', arch, platform == 'linux' ? '-gnu@' : '@', \
		require('./$(@D)/node_modules/libsql/package.json').version].join('')") && touch $@

# Rewrites the examples in pipelines/ from the package's templates.
pipelines: $(READY)
	$(BIN)/python -m climber.pipelines.templates pipelines

# Pins whatever is installed in .venv. Run it after changing a dependency.
# Intel Macs and macOS 13 have only older wheels of onnxruntime, so on a Mac pip chooses its version.
constraints:
	$(BIN)/python -m pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools \
		| sed 's/^onnxruntime==.*/&; sys_platform != "darwin"/' > constraints.txt
