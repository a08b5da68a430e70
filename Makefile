MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
PYTHON ?= python3
BIN := .venv/bin

# The extra that this machine's GPU needs, if it has one.
GPU ?= $(if $(wildcard /dev/kfd),rocm,$(if $(wildcard /dev/nvidiactl /proc/driver/nvidia),cuda,cpu))

.PHONY: serve verify test lint soak

serve: .venv/installed-$(GPU)
	$(BIN)/samebit serve -m "$(MODEL)" $(ARGS)

verify: .venv/installed-$(GPU)
	$(BIN)/samebit verify -m "$(MODEL)" $(ARGS)

test: .venv/installed-test
	$(BIN)/python -m compileall -q src/samebit/server src/samebit/engine src/samebit/kernels
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

soak: .venv/installed-test
	$(BIN)/python -m tests.serving.soak $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

# The tests compile for both makers' GPUs, so they need every extra.
EXTRAS_rocm := [rocm]
EXTRAS_cuda := [cuda]
EXTRAS_test := [test,rocm,cuda]

.venv/installed-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --editable ".$(EXTRAS_$*)"
	touch $@
