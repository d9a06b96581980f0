# Each target sets up the environment that it needs.
PYTHON ?= python3
# MXNet 1.9.1 runs on nothing newer than Python 3.11, and only on x86-64.
ORACLE_BASE_PYTHON ?= python3.11
# For GPU workers: make demo EXTRAS=dev,cuda12
EXTRAS ?= dev

BIN := .venv/bin
STUBS := proto
comma := ,
INSTALLED := .venv/installed-$(subst $(comma),-,$(EXTRAS))
PINS := constraints.txt $(patsubst %,constraints-%.txt,$(filter cuda%,$(subst $(comma), ,$(EXTRAS))))
ORACLE := .venv-oracle/installed
TORCH := .venv-torch/installed
CUDA := .venv-cuda/installed
# The toolkits, in one folder for Oarlock and one for MXNet.
TOOLKITS ?= .venv-toolkits
PROTOC := .venv-protoc/installed

.PHONY: test-library test-service test-workers test-operators test-scripts test-hosts test-packaging test-toolkits constraints
.PHONY: bytecode gpu-counts gpu-pack
.PHONY: install demo test test-oracle test-simulated test-recovery test-dashboard chaos gpu-check lint bench proto docs

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/oarlock demo

# Two halves at once, since the service's tests spend much of their time waiting.
test: bytecode
	$(MAKE) --no-print-directory -j2 --keep-going --output-sync test-library test-service

test-library: $(INSTALLED)
	$(BIN)/pytest -q tests/api tests/engine

test-service: $(INSTALLED)
	$(BIN)/pytest -q --ignore tests/api --ignore tests/engine --ignore tests/operators --ignore tests/workers

test-workers: bytecode
	$(BIN)/pytest -q tests/workers

test-operators: bytecode
	$(BIN)/pytest -q tests/operators

test-oracle: $(INSTALLED) $(ORACLE)
	$(BIN)/pytest -q -m oracle tests/oracle

test-simulated: $(CUDA)
	.venv-cuda/bin/pytest -q -m "not oracle" tests/simulated_gpu tests/null_gpu

test-scripts: bytecode
	$(BIN)/pytest -q -m scripts tests/scripts

test-toolkits: bytecode $(TOOLKITS)/installed
	TOOLKITS=$(TOOLKITS) $(BIN)/pytest -q -m toolkits tests/toolkits

test-recovery: $(INSTALLED)
	$(BIN)/pytest -q -m recovery tests/recovery

test-hosts: $(INSTALLED)
	$(BIN)/pytest -q -rs -m hosts tests/hosts

# With another Python: WITH_PYTHON=python3.13. With the oldest dependencies that are allowed: OLDEST=1.
test-packaging: $(INSTALLED) $(PROTOC)
	$(BIN)/pytest -q -m packaging tests/packaging

# It needs Chromium on the PATH, or named in CHROMIUM.
test-dashboard: $(INSTALLED)
	$(BIN)/pytest -q -m dashboard tests/monitoring

# Another run: make chaos SEED=2 FAULTS=100
chaos: $(INSTALLED)
	$(BIN)/python -m tests.recovery.chaos --seed $(or $(SEED),1) --faults $(or $(FAULTS),50)

# It installs nothing, since GPU hosts often have no network. Some parts alone: make gpu-check PARTS="main speed"
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) tests/gpu/check.py $(PARTS)

# What gpu-check needs on such a host. For another Python there: make gpu-pack WITH_PYTHON=3.13
gpu-pack: $(INSTALLED)
	$(BIN)/python tests/gpu/pack.py $(or $(WITH_PYTHON),3.12)

gpu-counts: $(CUDA)
	.venv-cuda/bin/python -m tests.null_gpu.counts

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It rewrites the tables and the plot of docs/performance.md. Some parts alone: make bench PARTS="exchange start"
bench: bytecode $(ORACLE) $(TORCH) $(TOOLKITS)/installed
	$(BIN)/python benchmarks/suite.py $(PARTS)

# As pip does for a wheel. Under PYTHONDONTWRITEBYTECODE, every worker would otherwise compile the sources anew.
bytecode: $(INSTALLED)
	$(BIN)/python -m compileall -q engine api jobs proto workers services client

# The stubs refuse a grpcio or protobuf older than their generator, so that is the oldest supported.
proto: $(PROTOC)
	.venv-protoc/bin/python -m grpc_tools.protoc -Iproto --python_out=$(STUBS) --pyi_out=$(STUBS) \
		--grpc_python_out=$(STUBS) proto/oarlock_proto/v1/training.proto

docs: $(INSTALLED)
	$(BIN)/python docs/operator_table.py > docs/operators.md
	$(BIN)/python docs/operator_stubs.py

# Pins what is new or out of range, for every supported Python. To take the newest of everything: UPGRADE=1.
# It does not need $(INSTALLED), which cannot be made while a pin is out of range.
constraints:
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install -q uv; }
	$(BIN)/uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make constraints" $(if $(UPGRADE),--upgrade) --output-file constraints.txt
	for extra in cuda12 cuda13; do \
		$(BIN)/uv pip compile -q pyproject.toml --extra $$extra --constraint constraints.txt --universal --python-version 3.11 \
			--no-annotate --custom-compile-command "make constraints" $(if $(UPGRADE),--upgrade) \
			--output-file constraints-$$extra.txt || exit; \
	done

$(INSTALLED): pyproject.toml $(PINS)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q $(addprefix -c ,$(PINS)) -e ".[$(EXTRAS)]"
	touch $@

# The real CUDA libraries, which load without a GPU. The other extra's CuPy lies apart, to have its names compared.
$(CUDA): $(INSTALLED) constraints-cuda12.txt constraints-cuda13.txt
	$(BIN)/uv venv -q --clear --seed --python $(BIN)/python .venv-cuda
	$(BIN)/uv pip install -q --python .venv-cuda -c constraints.txt -c constraints-cuda12.txt --compile-bytecode -e ".[dev,cuda12]"
	$(BIN)/uv pip install -q --python .venv-cuda -c constraints-cuda13.txt --no-deps --target .venv-cuda/cuda13 cupy-cuda13x
	touch $@

$(ORACLE):
	$(ORACLE_BASE_PYTHON) -m venv .venv-oracle
	.venv-oracle/bin/pip install -q mxnet==1.9.1 numpy==1.23.5
	touch $@

# GluonNLP comes as C that is too old for Python 3.11, and writes it anew only if it finds Cython.
define install_toolkits
	$(BIN)/uv pip install -q --python $(2) --target $(TOOLKITS)/$(1) --no-deps --compile-bytecode -r tests/toolkits/beside-$(1).txt
	PYTHONPATH=$(abspath $(TOOLKITS))/$(1) $(BIN)/uv pip install -q --python $(2) --target $(TOOLKITS)/$(1) --no-deps \
		--compile-bytecode --no-build-isolation-package gluonnlp -r tests/toolkits/toolkits.txt
endef

$(TOOLKITS)/installed: $(INSTALLED) $(ORACLE) $(wildcard tests/toolkits/*.txt)
	rm -rf $(TOOLKITS)/oarlock $(TOOLKITS)/mxnet
	$(call install_toolkits,oarlock,$(BIN)/python)
	$(call install_toolkits,mxnet,.venv-oracle/bin/python)
	touch $@

$(TORCH):
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/pip install -q torch==2.13.0 transformers numpy "ray[train]==2.61.*"
	touch $@

$(PROTOC):
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/pip install -q grpcio-tools==1.71.2
	touch $@
