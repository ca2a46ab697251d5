PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint mutations revisions pictures

demo: $(VENV)/.installed
	$(BIN)/rcnn demo .

test: $(VENV)/.installed-dev
	$(BIN)/pytest

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

mutations: $(VENV)/.installed-dev
	RCNN_ALL_MUTATIONS=1 $(BIN)/pytest tests/stages/test_mutations.py

revisions: $(VENV)/.installed
	$(BIN)/python -m rcnn.stages.engine.revisions

# Those of docs/method.md. As PNG, the scene's noise would take ten times the room.
pictures: demo
	$(BIN)/rcnn explain results/model.safetensors scenes/JPEGImages/synthetic_0059.jpg
	$(BIN)/python -c "from pathlib import Path; from PIL import Image; \
	[Image.open(f).save(f'docs/steps/{f.stem}.jpg', subsampling=0) for f in Path('explanation').glob('*.png')]"

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade pip

$(VENV)/.installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
