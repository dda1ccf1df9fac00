PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The teacher's tests need torch. To choose its build: make test TORCH='torch --index-url ...'
TORCH ?= torch==2.13.0
# The extra that matches the CUDA version which nvidia-smi shows.
CUDA ?= cuda13x
# More than two cores' worth, since tests spend time waiting for ranks, timeouts and each other's compiling.
JOBS ?= 3

.PHONY: demo test quick benchmark gpu

demo: $(VENV)/installed
	$(BIN)/python scripts/demo_data.py build/demo
	$(BIN)/nlp-pretrain init build/demo/config.cfg --train build/demo/train.jsonl --dev build/demo/dev.jsonl --overwrite
	$(BIN)/nlp-pretrain build/demo/config.cfg out --paths.raw_text build/demo/texts.jsonl --run.max_minutes 2

test: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses $(JOBS)

# Leaves out the tests that start processes, load models from the hub, or make many runs.
quick: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m 'not slow'

# make benchmark CORPUS=english.jsonl.gz CONFIG=spacy-small.cfg
benchmark: $(VENV)/installed-dev
	$(BIN)/python benchmarks/speed.py $(CORPUS) $(CONFIG)

# make gpu CORPUS=english.jsonl.gz CONFIG=spacy-small.cfg
gpu: $(VENV)/installed-dev
	$(BIN)/python -m pip install --quiet --editable '.[$(CUDA)]'
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/speed.py $(CORPUS) $(CONFIG) --gpu-id 0 --epochs 5

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/installed
