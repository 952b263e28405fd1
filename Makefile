PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RELEASE_0_1_0 := 09207d54fdf9857b7a1aadf13e8318324cef81f3

.PHONY: test test-full lint demo demo-web chaos celery-suite bench

test: $(VENV)/.dev
	@scripts/ensure-programs server postgres logrotate systemd-analyze unshare npm openssl chromium
	@$(BIN)/python -m compileall -q src # once, even where PYTHONDONTWRITEBYTECODE is set
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

test-full: test
	@scripts/ensure-programs memcached mariadb activejob
	$(BIN)/pytest -n 2 -m full $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

demo: $(VENV)/.installed
	@scripts/ensure-programs server
	$(BIN)/python examples/demo/tour.py

demo-web: $(VENV)/.web
	@scripts/ensure-programs server
	$(BIN)/python examples/dashboard/demo.py

chaos: $(VENV)/.dev
	@scripts/ensure-programs server
	PYTHONPATH=tests $(BIN)/python -m chaos $(ARGS)

celery-suite: $(VENV)/.dev
	@scripts/ensure-programs server
	PYTHONPATH=tests $(BIN)/python -m celery_suite $(ARGS)

bench: .venv-bench/.installed
	@scripts/ensure-programs server
	.venv-bench/bin/python -m bench $(ARGS)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.web: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[web]'
	@touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

.venv-bench/.installed: pyproject.toml bench/requirements.txt bench/requirements-arq.txt bench/package.json
	@scripts/ensure-programs npm
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --editable '.[web]' --requirement bench/requirements.txt
	.venv-bench/bin/pip install --quiet --upgrade --target .venv-bench/arq --requirement bench/requirements-arq.txt
	git archive --prefix=0.1.0/ $(RELEASE_0_1_0):src | tar -xC .venv-bench
	npm install --prefix bench --no-package-lock --no-audit --no-fund --silent
	@touch $@
