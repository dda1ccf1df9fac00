# The system's build of the same Python, if it can make an environment. Unlike pyenv's, it is optimized with PGO.
SYSTEM_PYTHON := /usr/bin/python$(shell python3 -c 'import sysconfig; print(sysconfig.get_python_version())')
PYTHON ?= $(shell $(SYSTEM_PYTHON) -c 'import ensurepip' 2>/dev/null && echo $(SYSTEM_PYTHON) || echo python3)
VENV := .venv
BIN := $(VENV)/bin
# The teacher's tests need torch. To choose its build: make test TORCH='torch --index-url ...'
TORCH ?= torch==2.13.0
# The extra that matches the CUDA version which nvidia-smi shows. A V100 or P100 needs cuda12x whatever it shows.
CUDA ?= cuda13x
GPU_VENV := $(VENV)-$(CUDA)
# PyPI's builds of torch are for CUDA 13 from 2.11 on.
GPU_TORCH_cuda12x := 'torch<2.11'
GPU_TORCH_cuda13x := 'torch>=2.11'
# More than two cores' worth, since tests spend time waiting for ranks, timeouts and each other's compiling.
JOBS ?= 3

.PHONY: demo test lint pytest quick benchmark gpu

# The budgets are in words, so that compiling on the first run takes no time from training.
demo: DATA := build/demo/parameters
demo: $(VENV)/installed
	$(BIN)/python scripts/demo_data.py build/demo
	$(BIN)/nlp-pretrain init $(DATA)/config.cfg --train $(DATA)/export.json --dev $(DATA)/dev.json --overwrite
	$(BIN)/nlp-pretrain $(DATA)/config.cfg out --paths.raw_text $(DATA)/texts.jsonl --overwrite \
		--run.student.pretrain_words 4000000 --run.max_words 120000 --run.student.self_training false
	$(BIN)/nlp-pretrain apply out/pipeline $(DATA)/new.jsonl $(DATA)/answers.jsonl --overwrite
	@grep -m 3 PARAMETER $(DATA)/answers.jsonl

test: $(VENV)/installed-dev
	$(MAKE) --jobs 2 --no-print-directory lint pytest

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# compileall spares each process that a test starts from compiling the package, where Python writes no bytecode.
# With huge pages for malloc, the system spends less time in page faults.
pytest: export GLIBC_TUNABLES ?= glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864
pytest: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q nlp_pretrain
	$(BIN)/pytest --numprocesses $(JOBS)

# Leaves out the tests that start processes, load models from the hub, or make many runs.
quick: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m 'not slow'

# make benchmark CORPUS=english.jsonl.gz CONFIG=spacy-small.cfg
benchmark: $(VENV)/installed-dev
	$(BIN)/python benchmarks/speed.py $(CORPUS) $(CONFIG)

# make gpu CORPUS=english.jsonl.gz CONFIG=spacy-small.cfg
# It has an environment of its own, resolved in one go, so that CuPy, NVRTC and torch are for the same CUDA.
gpu:
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install --quiet --editable '.[test,$(CUDA)]' $(GPU_TORCH_$(CUDA))
	$(GPU_VENV)/bin/pytest -m gpu
	$(GPU_VENV)/bin/python benchmarks/speed.py $(CORPUS) $(CONFIG) --gpu-id 0 --epochs 5

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/installed
