PYTHON ?= python$(file < .python-version)
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
BEAM := $(shell sed -n 's/^apache-beam==//p' constraints.txt)
# Runs a command in a network of loopback alone.
OFFLINE := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' offline
# Keeps Google's client libraries, which Beam imports, from asking a metadata server for credentials.
export NO_GCE_CHECK := true

.PHONY: demo test test-slow lint bench test-install test-cluster test-hub

$(VENV)/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	touch $@

# The emulators and the runner that test-cluster needs. Prism's version is Beam's.
$(VENV)/cluster/installed: $(VENV)/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python 'moto[s3]>=5,<6' flask flask-cors
	GOBIN=$(abspath $(@D))/bin go install github.com/fsouza/fake-gcs-server@v1.56.1
	GOBIN=$(abspath $(@D))/bin go install github.com/apache/beam/sdks/v2/go/cmd/prism@v$(BEAM)
	touch $@

demo: $(VENV)/installed
	$(BIN)/python examples/sample_data.py work/demo
	$(BIN)/recordmill run work/demo/spec.yaml --out work/demo/out --overwrite
	$(BIN)/recordmill predict work/demo/out/model work/demo/new.csv --out work/demo/predictions.csv --overwrite
	@cat work/demo/predictions.csv

test: $(VENV)/installed
	$(BIN)/pytest -q -n 2 -rfEs -m 'not slow'

test-slow: $(VENV)/installed
	$(BIN)/pytest -q -n 2 -rfEs -m slow

test-cluster: $(VENV)/cluster/installed
	$(OFFLINE) $(BIN)/pytest -q -n 2 -rfEs tests/cluster
	$(OFFLINE) $(BIN)/python benchmarks/buckets.py

# Downloads pretrained encoders from Hugging Face.
test-hub: $(VENV)/installed
	$(BIN)/pytest -q -rfEs tests/hub

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(VENV)/installed
	$(BIN)/python benchmarks/peers.py

# Installs as users and images do, each time into a clean environment, and runs what was installed.
test-install: $(VENV)/installed
	$(BIN)/python tests/install.py
