# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The release that the tests and the figures were run on. For another: make test TORCH=torch
TORCH ?= torch==2.13.0
# The tests' references for open_clip checkpoints and baseline scores, without the torchvision that they ask for.
REFERENCES := --no-deps "open_clip_torch>=4.3,<5" pytorch-ood==0.4.0
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test test-all test-quick test-lowest test-newest lint docs

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pip install --quiet --editable ".[dev,docs,onnx,openvino,serve,app]"
	$(BIN)/python -m pip install --quiet $(REFERENCES)
	touch $@

demo: install
	$(BIN)/accelerate launch examples/train_idlike.py

# On a GPU: make test DEVICE=cuda
test: install
	HF_OOD_PROMPT_DEVICE=$(or $(DEVICE),cpu) $(BIN)/python $(PYTEST) -m "not exhaustive"

test-all: install
	HF_OOD_PROMPT_DEVICE=$(or $(DEVICE),cpu) $(BIN)/python $(PYTEST)

test-quick: install
	HF_OOD_PROMPT_DEVICE=$(or $(DEVICE),cpu) $(BIN)/python $(PYTEST) -m "not slow"

# The lowest, or the newest, releases that pyproject.toml allows. Each downloads a torch of several GB.
test-lowest test-newest: test-%: $(VENV)-%/installed
	$(VENV)-$*/bin/python $(PYTEST)

$(VENV)-%/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet uv
	$(@D)/bin/python -m uv pip install --resolution $(if $(filter lowest,$*),lowest-direct,highest) --editable ".[onnx,openvino,serve,app]"
	$(@D)/bin/python -m uv pip install --editable ".[dev]"
	$(@D)/bin/python -m uv pip install $(REFERENCES)
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict
