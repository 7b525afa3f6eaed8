# Every target does its own set-up, into .venv and build.
#
# `make test` runs the quick tests, and `make test-all` the rest: those that tests/conftest.py calls
# slow, larger samples, ThreadSanitizer and the fuzzers. CI runs both. These are too long for it:
#   make test-versions           every supported release of PyTorch
#   make soak                    ten minutes under the sanitizers
#   FERRULE_CONFORM_ALL=1        every case of the conformance suite, on OpenCL too
#   FERRULE_OPINFO=all           every OpInfo entry, on OpenCL too
#   FERRULE_OPENCL=all           the op layer's PyTorch tests, on OpenCL too
#   FERRULE_OPENCL_ALL=1         every OpenCL kernel, through AMD's and Intel's compilers
#   FERRULE_CUDA_ALL=1           every kernel and case of the cuda driver
#   FERRULE_MINDSPORE_ALL=1      every case of the conformance suite on MindSpore, and whole models
#   CUDA_BUILD_TESTS=tests/torch all of them on PyTorch's CUDA build, with `make test-all`
PYTHON ?= python3
VENV := .venv
CUDA_VENV := $(VENV)/cuda
MINDSPORE_VENV := $(VENV)/mindspore
BIN := $(abspath $(VENV))/bin
OUTER_PATH := $(PATH)
export PATH := $(BIN):$(PATH)
# Packages are installed without bytecode, so each module must keep its own on first import.
unexport PYTHONDONTWRITEBYTECODE

# Data from outside the project. Without it, the tests that need it are skipped.
export FERRULE_TRACES ?= $(realpath ../shared/traces)
export FERRULE_CASES ?= $(realpath ../shared/cases)
export FERRULE_JOBS ?= $(realpath ../shared/gpu)
export FERRULE_MEASURED ?= $(realpath ../shared/measured)

PACKAGE_FILES := pyproject.toml CMakeLists.txt \
  $(shell find adapters cmake include python src $(wildcard tools) -not -path '*/__pycache__*')
INSTALL := -m pip install --quiet --disable-pip-version-check
# PoCL would compile each kernel a second time, for its size of group.
export POCL_WORK_GROUP_SPECIALIZATION := 0
bench: export POCL_WORK_GROUP_SPECIALIZATION := 1
# One test process for each core, so each gets one thread.
PYTEST = OMP_NUM_THREADS=1 FERRULE_CUDA_PYTHON=$(abspath $(CUDA_VENV))/bin/python \
  $(1)/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
# The slowest files are not repeated on PyTorch's CUDA build.
CUDA_BUILD_TESTS ?= tests/cuda tests/dry tests/torch \
  tests/docs/test_examples.py::test_example_of_a_dry_run \
  --ignore tests/cuda/test_opencl_compilers.py \
  --deselect 'tests/torch/test_cudnn.py::test_values_on_a_card_with_tf32[opencl]' \
  $(foreach name,compile corruption debugging distributed examples faults frameworks interrupts \
    npu numerics op_layer opinfo other_drivers races random_published report sharing steps \
    substitutes views_in_c,\
  --ignore tests/torch/test_$(name).py)
# Which tests test-python and test-cuda-build run, as for pytest's -m.
MARKED ?= not slow
# PoCL takes minutes over CLBlast's kernels.
SLOW_C_TESTS := opencl_clblast
# Each supported release of PyTorch, and what `make test-versions` runs on it.
TORCH_RELEASES ?= 2.10.0 2.11.0 2.12.1 2.13.0 2.14.1 2.15.0 2.16.0
RELEASE_VENVS := $(TORCH_RELEASES:%=$(VENV)/torch-%)
SMOKE_TESTS ?= $(foreach name,releases compat cases cuda_support graphs memory nccl streams,\
  tests/torch/test_$(name).py) tests/cuda/test_stock.py \
  tests/torch/test_compile.py::test_a_warm_cache_serves_a_distributed_job \
  $(foreach name,inside_a_dry_run one_process_stands_for_a_rank compiled_code_runs_in_graphs \
    every_patch_finds_its_target the_verdict_has_pytorchs_own_peaks_and_the_lines_that_guessed,\
  tests/dry/test_dry_run.py::test_$(name))

.PHONY: demo test test-all test-c test-c-slow test-python test-paddle test-cuda-build test-versions \
  test-mindspore $(TORCH_RELEASES:%=test-torch-%) soak bench gpu-check lint clean
.DELETE_ON_ERROR:

demo: $(VENV)/has-demo $(VENV)/has-ferrule
	$(BIN)/ferrule run examples/train_transformer.py

test: $(VENV)/has-tools
	$(MAKE) -j2 $(VENV)/has-test $(CUDA_VENV)/has-cuda
	$(MAKE) test-c test-python test-paddle test-cuda-build

test-all: $(VENV)/has-tools
	$(MAKE) -j2 $(VENV)/has-test $(CUDA_VENV)/has-cuda $(MINDSPORE_VENV)/has-mindspore
	$(MAKE) test-c-slow test-python test-cuda-build test-mindspore MARKED=slow

# NVIDIA's headers come with PyTorch's CUDA build.
test-c test-c-slow: export FERRULE_CUDA_PYTHON = $(abspath $(CUDA_VENV))/bin/python
# Intel's platform, which comes with its compiler, cannot be loaded under the sanitizers.
test-c test-c-slow soak: export OCL_ICD_VENDORS := pocl.icd
test-c: $(VENV)/has-tools $(CUDA_VENV)/has-cuda
	scripts/test-c build/test '' -E '$(SLOW_C_TESTS)'
	scripts/test-c build/asan address,undefined -E '$(SLOW_C_TESTS)'

test-c-slow: $(VENV)/has-tools $(CUDA_VENV)/has-cuda
	scripts/test-c build/test '' -R '$(SLOW_C_TESTS)'
	scripts/test-c build/asan address,undefined -R '$(SLOW_C_TESTS)'
	scripts/test-c build/tsan thread
	scripts/fuzz

test-python: $(VENV)/has-tools $(VENV)/has-test $(VENV)/has-ferrule $(CUDA_VENV)/has-cuda
	$(BIN)/ferrule doctor
	$(call PYTEST,$(VENV)) -m '$(MARKED)' --ignore tests/paddle

# Apart from PyTorch's tests, since Paddle's take the devices' statistics for their own.
test-paddle: $(VENV)/has-tools $(VENV)/has-test $(VENV)/has-ferrule
	$(call PYTEST,$(VENV)) tests/paddle

test-cuda-build: $(VENV)/has-tools $(CUDA_VENV)/has-cuda $(CUDA_VENV)/has-ferrule
	$(CUDA_VENV)/bin/ferrule doctor
	$(call PYTEST,$(CUDA_VENV)) -m '$(MARKED)' $(CUDA_BUILD_TESTS)

# Its PyTorch is that of .venv, so both use one compiled adapter.
test-mindspore: $(VENV)/has-tools $(MINDSPORE_VENV)/has-mindspore $(MINDSPORE_VENV)/has-ferrule
	$(call PYTEST,$(MINDSPORE_VENV)) tests/python_drivers/test_mindspore*.py

# Several gigabytes for each release. `make test-torch-2.10.0` tests one.
test-versions: $(TORCH_RELEASES:%=test-torch-%)

$(TORCH_RELEASES:%=test-torch-%): test-torch-%: $(VENV)/has-tools $(VENV)/torch-%/has-torch \
  $(VENV)/torch-%/has-ferrule
	$(VENV)/torch-$*/bin/ferrule doctor
	$(call PYTEST,$(VENV)/torch-$*) $(SMOKE_TESTS)

# The C tests' soak, for ten minutes under each set of sanitizers.
SOAK_SECONDS ?= 600
soak: $(VENV)/has-tools
	scripts/soak $(SOAK_SECONDS)

bench: $(VENV)/has-tools $(VENV)/has-test $(VENV)/has-ferrule $(CUDA_VENV)/has-cuda \
  $(CUDA_VENV)/has-ferrule
	$(BIN)/ferrule doctor
	$(BIN)/python bench/training.py
	$(BIN)/python bench/paddle_training.py
	$(BIN)/python bench/checks.py
	$(BIN)/ferrule run --check corruption bench/corruption.py
	$(BIN)/python bench/opencl/run.py
	$(BIN)/ferrule run bench/half_precision.py
	$(BIN)/ferrule run bench/sampling.py
	$(BIN)/python bench/host_kernels.py
	$(BIN)/python bench/import_time.py
	$(BIN)/python bench/time_kernels.py
	$(CUDA_VENV)/bin/ferrule run bench/triton_kernels.py
	$(CUDA_VENV)/bin/python bench/dry_run.py
	$(CUDA_VENV)/bin/python bench/time_jobs.py
	FERRULE_CUDA_PYTHON=$(abspath $(CUDA_VENV))/bin/python $(BIN)/python bench/allocator/run.py

# For a machine with an NVIDIA GPU, whose own Python has PyTorch. It needs no network.
RESULTS ?= build/gpu-check.json
gpu-check: export PATH := $(OUTER_PATH)
gpu-check:
	$(PYTHON) tests/gpu/check.py --results "$(RESULTS)" $(if $(REHEARSE),--rehearse)

lint: export FERRULE_CUDA_PYTHON = $(abspath $(CUDA_VENV))/bin/python
lint: $(VENV)/has-tools $(VENV)/has-demo $(VENV)/has-lint $(VENV)/has-ferrule \
  $(CUDA_VENV)/has-cuda $(CUDA_VENV)/has-ferrule
	scripts/lint

clean:
	rm -rf build $(VENV)

$(VENV)/pyvenv.cfg:
	scripts/install-system-packages g++ python3-dev python3-venv
	$(PYTHON) -m venv $(VENV)

$(addsuffix /pyvenv.cfg,$(CUDA_VENV) $(MINDSPORE_VENV) $(RELEASE_VENVS)): | $(VENV)/pyvenv.cfg
	$(PYTHON) -m venv $(@D)

$(VENV)/has-tools: requirements/system.txt | $(VENV)/pyvenv.cfg
	scripts/install-system-packages $$(sed 's/#.*//' $<)
	touch $@

$(addsuffix /has-ferrule,$(VENV) $(CUDA_VENV) $(MINDSPORE_VENV) $(RELEASE_VENVS)): %/has-ferrule: \
  $(PACKAGE_FILES) | %/pyvenv.cfg
	$*/bin/python $(INSTALL) --config-settings=build-dir=build/wheel .
	touch $@

$(CUDA_VENV)/has-cuda: $(wildcard requirements/*) | $(CUDA_VENV)/pyvenv.cfg
	$(CUDA_VENV)/bin/python $(INSTALL) --no-compile -r requirements/cuda.txt
	touch $@

$(MINDSPORE_VENV)/has-mindspore: requirements/mindspore.txt | $(MINDSPORE_VENV)/pyvenv.cfg
	$(@D)/bin/python $(INSTALL) --no-compile -r $<
	touch $@

$(RELEASE_VENVS:=/has-torch): $(VENV)/torch-%/has-torch: requirements/common.txt \
  | $(VENV)/torch-%/pyvenv.cfg
	$(@D)/bin/python $(INSTALL) --no-compile torch==$* -r $<
	touch $@

$(VENV)/has-%: $(wildcard requirements/*) | $(VENV)/pyvenv.cfg
	$(BIN)/python $(INSTALL) --no-compile -r requirements/$*.txt
	touch $@
