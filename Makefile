BIN := .venv/bin
PYTHON ?= python3

.PHONY: run figures test check export

run: .venv/installed
	$(BIN)/instruct-stab reproduce --profile quick

figures: .venv/installed
	$(BIN)/instruct-stab reproduce --profile full

test: check
	$(BIN)/nbdev-test --n-workers 2
	$(BIN)/pytest -q
	$(BIN)/instruct-stab reproduce --profile quick

SOURCES = find nbs instruct_stab -name '*.ipynb' -o -name '*.py' | grep -v .ipynb_checkpoints | sort | xargs cksum

check: .venv/installed
	@before="$$($(SOURCES))"; $(BIN)/nbdev-clean && $(BIN)/nbdev-export && [ "$$before" = "$$($(SOURCES))" ] \
		|| { echo "Cleaning and exporting the notebooks changed files. Review and commit them."; exit 1; }
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

export: .venv/installed
	$(BIN)/ruff format -q
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q 'pip>=25.1'
	$(BIN)/pip install -q -e '.[notebooks]' --group dev
	touch $@
