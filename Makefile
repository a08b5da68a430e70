MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
PYTHON ?= python3
BIN := .venv/bin
LOCK := requirements.lock
OLDEST := .tools/oldest

# The extra that this machine's GPU needs, if it has one.
GPU ?= $(if $(wildcard /dev/kfd),rocm,$(if $(wildcard /dev/nvidiactl /proc/driver/nvidia),cuda,cpu))

.PHONY: serve verify test test-slow test-oldest lint soak lock

serve: .venv/installed-$(GPU)
	$(BIN)/samebit serve -m "$(MODEL)" $(ARGS)

verify: .venv/installed-$(GPU)
	$(BIN)/samebit verify -m "$(MODEL)" $(ARGS)

test: .venv/installed-test
	$(BIN)/python -m compileall -q src/samebit/server src/samebit/engine src/samebit/kernels
	$(BIN)/pytest -n auto --dist worksteal -m "not slow" $(ARGS)

test-slow: .venv/installed-test
	$(BIN)/pytest -n auto --dist worksteal -m slow $(ARGS)

# Runs the compatibility tests on a copy that has the oldest versions which pyproject.toml allows.
# On a newer Python, those are the oldest that have a wheel for it.
test-oldest: .venv/installed-test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --python $(OLDEST) --resolution lowest-direct --only-binary :all: \
		--requirements pyproject.toml --extra rocm --extra cuda
	$(BIN)/uv pip install --python $(OLDEST) --no-deps --editable .
	$(BIN)/pytest tests/compatibility --installed=$(OLDEST) $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

soak: .venv/installed-test
	$(BIN)/python -m tests.serving.soak $(ARGS)

# Keeps every version that still fits, unless ARGS is --upgrade or --upgrade-package NAME.
lock: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 \
		--generate-hashes --custom-compile-command "make lock" --output-file $(LOCK) $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$$(grep -o '^uv==[^ ]*' $(LOCK))"

# The tests compile for both makers' GPUs, so they need every extra.
EXTRAS_rocm := [rocm]
EXTRAS_cuda := [cuda]
EXTRAS_test := [test,rocm,cuda]

.venv/installed-%: pyproject.toml $(LOCK) | $(BIN)/uv
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --constraints $(LOCK) \
		--editable ".$(EXTRAS_$*)"
	touch $@
