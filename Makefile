PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The teacher's tests need torch. To choose its build: make test TORCH='torch --index-url ...'
TORCH ?= torch==2.13.0

.PHONY: demo test benchmark

demo: $(VENV)/installed
	$(BIN)/python scripts/demo_corpus.py build/demo.jsonl
	$(BIN)/nlp-pretrain configs/characters.cfg out --paths.raw_text build/demo.jsonl --run.max_words 1200000

test: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

# make benchmark CORPUS=english.jsonl.gz CONFIG=spacy-small.cfg
benchmark: $(VENV)/installed-dev
	$(BIN)/python benchmarks/speed.py $(CORPUS) $(CONFIG)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/installed
