# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The release that the tests and the figures were run on. For another: make test TORCH=torch
TORCH ?= torch==2.13.0

.PHONY: install demo test lint docs

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pip install --quiet --editable ".[dev,docs,onnx,serve,app]"
# The tests' reference for open_clip checkpoints, without the torchvision that it asks for.
	$(BIN)/python -m pip install --quiet --no-deps "open_clip_torch>=4.3,<5"
	touch $@

demo: install
	$(BIN)/accelerate launch examples/train_idlike.py

# On a GPU: make test DEVICE=cuda
test: install
	HF_OOD_PROMPT_DEVICE=$(or $(DEVICE),cpu) $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict
