VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install czi demo test test-slow lint format lock

install: $(INSTALLED)

$(BIN)/uv: .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv

$(INSTALLED): $(BIN)/uv requirements.txt pyproject.toml
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.txt -e .
	$(BIN)/python -m compileall -q slideops
	touch $@

czi: install
	CMAKE_TOOLCHAIN_FILE="$(CURDIR)/infra/czi.cmake" \
		$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.txt -e ".[czi]"

demo: install
	$(BIN)/slideops demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version $(VERSION) --no-annotate \
		--extra dev --extra heic --extra postgres --extra transformers \
		--custom-compile-command "make lock" pyproject.toml -o requirements.txt
