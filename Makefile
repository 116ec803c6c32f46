PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-spark lint docs bench

demo: .venv/.train
	@$(BIN)/riskcert demo

test: .venv/.dev
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadgroup

test-spark: .venv/.spark
	java -version
	$(BIN)/pytest --quiet tests/spark

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/.dev
	$(BIN)/mkdocs build

bench: .venv/.dev
	$(INSTALL) '.[bench]'
	$(BIN)/python benchmarks/speed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.train: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[train]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[train,dev]'
	@touch $@ .venv/.train

.venv/.spark: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[train,dev,spark]'
	@touch $@ .venv/.dev .venv/.train
