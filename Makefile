PYTHON ?= python3

# numba notices a change only in a kernel's own file, so each state of the source gets a cache of its own.
SOURCE_SUM = $(firstword $(shell find polyopt -name '*.py' | sort | xargs cat | cksum))
fresh_kernels = NUMBA_CACHE_DIR="$(CURDIR)/$(1)/numba/$(SOURCE_SUM)"

.PHONY: demo test test-oldest

demo: .venv-demo/installed
	.venv-demo/bin/python examples/audit_iris.py

test: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	$(call fresh_kernels,.venv-test) .venv-test/bin/pytest --numprocesses 2 --dist worksteal

test-oldest: .venv-oldest/installed
	$(call fresh_kernels,.venv-oldest) .venv-oldest/bin/pytest --numprocesses 2 --dist worksteal $(TESTS)

# Each "name>=version" in setup.cfg becomes "name==version". Constraints may not name extras.
.venv-oldest/installed: setup.cfg
	$(PYTHON) -m venv .venv-oldest
	sed -nE 's/^ +([A-Za-z0-9_.-]+)(\[.*\])?>=([0-9.]+)$$/\1==\3/p' setup.cfg > .venv-oldest/minimums.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/minimums.txt --editable ".[test]"
	touch $@

.venv-demo/installed: TARGET = .
.venv-test/installed: TARGET = .[test]
.venv-%/installed: setup.cfg
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --editable "$(TARGET)"
	touch $@
