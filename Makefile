# Each target sets up the environment that it needs.
PYTHON ?= python3
# MXNet 1.9.1 runs on nothing newer than Python 3.11, and only on x86-64.
ORACLE_BASE_PYTHON ?= python3.11
# For GPU workers: make demo EXTRAS=dev,cuda12
EXTRAS ?= dev

BIN := .venv/bin
comma := ,
INSTALLED := .venv/installed-$(subst $(comma),-,$(EXTRAS))
ORACLE := .venv-oracle/installed
PROTOC := .venv-protoc/installed

.PHONY: install demo test test-oracle lint bench proto docs

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/oarlock demo

test: $(INSTALLED)
	$(BIN)/pytest -q

test-oracle: $(INSTALLED) $(ORACLE)
	$(BIN)/pytest -q -m oracle tests/oracle

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED) $(ORACLE)
	$(BIN)/python benchmarks/step_time.py

# The stubs refuse a grpcio or protobuf older than their generator, so that is the oldest supported.
proto: $(PROTOC)
	.venv-protoc/bin/python -m grpc_tools.protoc -Iproto --python_out=proto --pyi_out=proto --grpc_python_out=proto \
		proto/oarlock_proto/v1/training.proto

docs: $(INSTALLED)
	$(BIN)/python docs/operator_table.py > docs/operators.md

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[$(EXTRAS)]"
	touch $@

$(ORACLE):
	$(ORACLE_BASE_PYTHON) -m venv .venv-oracle
	.venv-oracle/bin/pip install -q mxnet==1.9.1 numpy==1.23.5
	touch $@

$(PROTOC):
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/pip install -q grpcio-tools==1.71.2
	touch $@
