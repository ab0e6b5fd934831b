PYTHON ?= python3
VENV = .venv

.PHONY: demo test exhaustive check docs benchmarks peers

demo: $(VENV)/.demo
	MPLBACKEND=Agg $(VENV)/bin/python notebooks/quickstart.py

test: $(VENV)/.test
	$(VENV)/bin/pytest -n auto --dist loadfile

exhaustive: $(VENV)/.test
	$(VENV)/bin/pytest -n auto --dist loadfile -m exhaustive

check: $(VENV)/.test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/pyright

docs: $(VENV)/.docs
	$(VENV)/bin/mkdocs build --strict

benchmarks: $(VENV)/.test
	$(VENV)/bin/python -m benchmarks > docs/figures.new
	mv docs/figures.new docs/figures.md

# efax needs Python 3.13 and geomstats an old NumPy, so each has an environment of its own.
peers: $(VENV)/.test
	$(VENV)/bin/pip install -q torch==2.13.0
	$(VENV)/bin/pip install -q gmmx pomegranate python-picard stepmix tgmm
	python3.11 -m venv .venv-geomstats && .venv-geomstats/bin/pip install -q geomstats==2.8.0 "numpy<2" autograd
	python3.13 -m venv .venv-efax && .venv-efax/bin/pip install -q efax==2.6.0

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: EXTRA = plot
$(VENV)/.test: EXTRA = test
$(VENV)/.docs: EXTRA = docs
$(VENV)/.demo $(VENV)/.test $(VENV)/.docs: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/pip install -q -e ".[$(EXTRA)]"
	touch $@
