PYTHON ?= python3
BIN := .venv/bin
SOURCES := services/denoising:services/retrieval:shared:tools

.PHONY: install demo test lint up pack train-bare bench-bare

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[all]" --group dev
	touch $@

demo: install
	$(BIN)/cstd demo

# The tests may run without a network, so ResNet50 is fetched first.
test: install
	$(BIN)/python -m cstd_denoising.pretrained
	tests/isolated $(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.env:
	umask 077 && $(PYTHON) -c "import secrets; print('CSTD_API_KEY=' + secrets.token_hex(24))" > $@

up: .env
	docker compose up --build --detach --wait

# make pack DATA="folder ...": small enough to carry to a GPU host.
pack: install
	$(BIN)/cstd prepare $(DATA) --output runs/pack.npz --megabytes 49

# On that host, with nothing installed from here.
MODEL ?= default
RUN ?= runs/$(MODEL)
MINUTES ?= 9
train-bare:
	PYTHONPATH=$(SOURCES) $(PYTHON) -m cstd.training runs/pack.npz $(RUN) --model $(MODEL) --minutes $(MINUTES) $(ARGS)

bench-bare:
	PYTHONPATH=$(SOURCES) $(PYTHON) -m cstd.benchmarks.model
