PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup
INSTALLED := .venv/.installed

.PHONY: install run test test-slow bench soak fuzz conformance lint lock clean

# An editable install has no bytecode. Under PYTHONDONTWRITEBYTECODE, every start would compile the source again.
install: $(INSTALLED)
	@$(BIN)/python -m compileall -q runtime packager

$(INSTALLED): pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "$$(grep '^uv==' requirements.lock)"
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock --editable .
	touch $@

run: install
	$(BIN)/emberlet serve sample_models/digits

test: install
	$(PYTEST) -m 'not slow' $(ARGS)

# Most of these need the programs that .ci/install-tools installs.
test-slow: install
	$(PYTEST) -m slow --no-loadscope-reorder $(ARGS)

# Emberlet beside its peers: see docs/performance.md. It needs wrk, Java, bubblewrap and an idle machine.
bench: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python matplotlib
	$(BIN)/python benchmarks/speed $(ARGS)

# A million requests with swaps and kills, then overload: see docs/reliability.md.
soak: install
	$(BIN)/python benchmarks/soak $(ARGS)

# atheris on the parsers, then schemathesis on the OpenAPI document: see docs/reliability.md.
fuzz: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris
	$(BIN)/python tests/fuzz $(ARGS)
	$(BIN)/python tests/fuzz/openapi.py

# Records the publishers' answers afresh, and runs the comparisons that are too slow for CI. It needs 8 GB of disk.
# `make test` only replays, and exports fewer models.
conformance: install
	$(BIN)/uv venv --quiet --allow-existing --seed --python $(BIN)/python .tools/publishers
	.tools/publishers/bin/python -m pip install --quiet --no-compile torch==2.14.1 torchvision==0.29.1
	$(BIN)/uv pip install --quiet --python .tools/publishers --editable . onnxscript sentence-transformers timm transformers
	PYTHONPATH=tests .tools/publishers/bin/python tests/conformance/record_tasks.py
	PYTHONPATH=tests .tools/publishers/bin/python tests/conformance/record_text_tasks.py rerank token-classification zero-shot-classification
	$(BIN)/uv pip install --quiet --python .tools/publishers --target .tools/transformers4 'transformers<5'
	PYTHONPATH=tests:.tools/transformers4 .tools/publishers/bin/python tests/conformance/record_text_tasks.py question-answering
	.tools/publishers/bin/python tests/conformance/check_zoo.py $(BIN)/emberlet
	FULL_CONFORMANCE=1 bash .ci/install-tools
	bash tests/conformance/install-hadoop
	FULL_CONFORMANCE=1 $(BIN)/pytest -rP tests/conformance tests/packager/image/test_angel_image.py tests/packager/image/test_contents.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev --extra cdk --extra grpc --extra hdfs --extra keystore --extra mlchain --extra pmml --extra sklearn --extra text \
		pyproject.toml --output-file requirements.lock $(ARGS)

clean:
	rm -rf .venv .tools .*_cache
