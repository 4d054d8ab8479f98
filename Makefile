PYTHON ?= python3
# PIP="uv pip" is quicker.
PIP ?= pip

.PHONY: bench baselines programs three-di structures models test test-all lint speed

# Gate the example methods against their committed baselines.
bench: .venv-bench/ready
	.venv-bench/bin/pytest benchmarks/methods --foldbench $(ARGS)

# Accept a change in the example methods.
baselines: .venv-bench/ready
	.venv-bench/bin/pytest benchmarks/methods --foldbench-update $(ARGS)

# The same for five search programs, which must be on PATH.
programs: .venv-bench/ready
	.venv-bench/bin/pytest benchmarks/programs --foldbench $(ARGS)

# Needs the files that benchmarks/three_di/scope40.toml names.
three-di: .venv-aligners/ready
	.venv-aligners/bin/foldbench library sample benchmarks/three_di/scope40.toml --output build/scope40-sample.toml
	.venv-aligners/bin/pytest benchmarks/three_di --foldbench-update $(ARGS)

# TM-align on a small sample; Foldseek too, if it is on PATH. Needs the files that benchmarks/structures/ca925.toml names.
structures: export FOLDBENCH_CACHE = build/cache
structures: .venv-aligners/ready
	.venv-aligners/bin/foldbench library sample benchmarks/structures/ca925.toml --size 20 --per-fold 3 --output build/ca925-sample.toml
	.venv-aligners/bin/pytest benchmarks/structures --foldbench-update $(ARGS)

# Trained models, with real torch and ESM-2, which is downloaded.
models: .venv-esm/ready
	.venv-esm/bin/pytest tests/with_torch
	.venv-esm/bin/pytest benchmarks/trained --foldbench $(ARGS)

# `make test` leaves out the tests with the marker `integration`, which pyproject.toml describes.
# With bytecode, or each of the tests' subprocesses would compile pytest's plugins anew.
test: SELECTION = -m "not integration"
test test-all: .venv-test/ready
	PYTHONDONTWRITEBYTECODE= .venv-test/bin/pytest -n auto --maxprocesses=4 --dist loadgroup $(SELECTION) $(ARGS)

lint: .venv-lint/ready
	.venv-lint/bin/ruff check
	.venv-lint/bin/ruff format --check
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

# Time every path beside its peers; see docs/performance.md.
speed: .venv-peers/ready
	.venv-peers/bin/python -m benchmarks.speed $(ARGS)

# An environment for each extra of pyproject.toml.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	. $(@D)/bin/activate && $(PIP) install --quiet --editable ".[$*]"
	touch $@
