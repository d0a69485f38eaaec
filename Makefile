PYTHON ?= python3
BIN := .venv/bin
# uv installs no bytecode, and the tests start many servers: each would compile every library anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-oldest lint bench openapi pins

run: .venv/.run
	$(BIN)/pca-service serve $(ARGS)

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal $(ARGS)

# With each dependency at the lowest version that the two pyproject.toml files admit.
test-oldest: $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-oldest
	$(COMPILE) client/pyproject.toml --all-extras --resolution lowest-direct -o .venv-oldest/lowest.txt
	$(BIN)/uv pip install -q -p .venv-oldest -r .venv-oldest/lowest.txt --group dev -e . -e ./client
	.venv-oldest/bin/pytest -q $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

openapi: .venv/.run
	$(BIN)/pca-service openapi > openapi/openapi.json

pins: $(BIN)/uv
	$(COMPILE) --all-extras --group dev -o requirements/dev.txt
	$(COMPILE) --all-extras -c requirements/dev.txt -o requirements/extras.txt
	$(COMPILE) -c requirements/dev.txt -o requirements/run.txt

COMPILE = $(BIN)/uv pip compile -q pyproject.toml --universal --python-version 3.11 --no-header --no-annotate

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

.venv/.%: requirements/%.txt pyproject.toml client/pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q -p $(BIN)/python -r $< -e . -e ./client
	touch $@
