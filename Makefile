# `make demo` and `make test` need only Go, make and a C compiler. The other
# targets fetch their tools from conda-forge: see scripts/conda-env.

# go-nvml's header marks much of itself as deprecated.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

FRAMEWORKS = tensorflow torch jax

.PHONY: build demo test test-python interop $(FRAMEWORKS:%=interop-%) interop-watch watch-jobs header-check gpu-check gpu-check-standins
.PHONY: portable lint wheel dist bench clean

build:
	go build -o bin/serialize ./cmd/serialize

demo: build
	bin/serialize demo

# RACE=1 adds the race detector. It leaves out the packages whose long property tests it would make ten times
# slower. What those do in parallel is tested under it through graph/graphfile and cmd/serialize.
UNRACED = /(schedule|internal/(model|report|testing)/.*|internal/format/(flight|tf))$$
test: test-python
ifdef RACE
	go test $(TESTFLAGS) $$(go list ./... | grep -E '$(UNRACED)')
	go test $(TESTFLAGS) -race $$(go list ./... | grep -Ev '$(UNRACED)')
else
	go test $(TESTFLAGS) ./...
endif

# The Python package's own tests need no framework, and nothing but Python 3.10.
test-python: build
	@if python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then \
		PYTHONPATH=python PATH="$(CURDIR)/bin:$$PATH" python3 -B -m unittest discover -s python/tests; \
	else echo "skipping python/tests, which needs Python 3.10"; test -z "$$LOCKSTEP_REQUIRE_TOOLS"; fi

# Runs rewritten graphs, the store, the worker and the Python package against the real frameworks.
interop: $(FRAMEWORKS:%=interop-%) interop-watch

$(FRAMEWORKS:%=interop-%): interop-%: build
	env=$$(scripts/conda-env $*) && SERIALIZE=$(CURDIR)/bin/serialize $$env/bin/python -m pytest -q interop/$*

# Runs real jobs under `serialize watch`: a sample, or all of them on the newest PyTorch, on the oldest, and on JAX.
pytest = env=$$(scripts/conda-env $(1)) && SERIALIZE=$(CURDIR)/bin/serialize $$env/bin/python -m pytest -q
interop-watch: build
	$(call pytest,torch) interop/watch -m sample
	$(call pytest,jax) interop/watch_jax -m sample
watch-jobs: build
	$(call pytest,trainers) interop/watch
	$(call pytest,old-torch) interop/watch
	$(call pytest,jax) interop/watch_jax

# Rehearses real scripts: the sample that CI runs, or all of them.
.PHONY: rehearse-sample rehearse-jobs
rehearse-sample: build
	$(call pytest,torch) interop/rehearse -rs -m sample
rehearse-jobs: build
	$(call pytest,trainers) interop/rehearse -rs

# Holds the bindings to the real NCCL library and headers.
header-check:
	env=$$(scripts/conda-env nccl) && LOCKSTEP_NCCL_PREFIX=$$env go test -count=1 ./nccl

# Builds bin/gpu-check, a folder whose script tests everything that needs a GPU.
gpu-check:
	scripts/gpu-kit

# Runs that script on the stand-in libraries and gloo, from an empty folder.
gpu-check-standins: gpu-check
	torch=$$(scripts/conda-env torch) && jax=$$(scripts/conda-env jax) && rm -rf bin/gpu-check-results && \
		mkdir bin/gpu-check-results && cd bin/gpu-check-results && \
		../gpu-check/gpu-check -stand-ins -python $$torch/bin/python -python $$jax/bin/python -out .

# Builds without cgo.
SYSTEMS = linux darwin windows
portable:
	for os in $(SYSTEMS); do CGO_ENABLED=0 GOOS=$$os go build ./... || exit; done

# The linter's cache holds absolute paths, and so does Go's cache of cgo's output under -trimpath. Once the checkout
# that filled them has gone, the linter fails on those paths. So both caches are keyed by this checkout's path.
CHECKOUT = $(firstword $(shell pwd -P | cksum))
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache-$(CHECKOUT)
lint: export GOFLAGS := $(shell go env GOFLAGS) -gcflags=./...=-D=checkout$(CHECKOUT)
lint:
	env=$$(scripts/conda-env lint) && $$env/bin/golangci-lint run ./... && $$env/bin/ruff check . && \
		cd python && $$env/bin/mypy

# These two also need Python 3.11.
wheel:
	python3 python/wheel_builder.py

dist:
	scripts/dist

# Each figure of docs/performance.md, beside its peer. Use an idle machine with Open MPI's mpicc.
BENCHMARKS = detectors graphdef hlo dumps logs growth scale overlap allreduce nccl store agree kvstore pipeline package torch-calls \
	watch watch-jax rehearse worker
GO_BENCH = go test -run '^$$' -bench
python = SERIALIZE=$(CURDIR)/bin/serialize TF_CPP_MIN_LOG_LEVEL=3 NO_GCE_CHECK=true $$(scripts/conda-env $(1))/bin/python
.PHONY: $(BENCHMARKS:%=bench-%)

bench: $(BENCHMARKS:%=bench-%)

bench-graphdef: build
	$(call python,tensorflow) bench/graphdef.py
	$(GO_BENCH) . ./internal/format/tf
bench-hlo: build
	$(call python,jax) bench/hlo.py
bench-dumps: build
	$(call python,torch) bench/dumps.py 64 2000 $(MOST_RANKS)
bench-logs:
	$(GO_BENCH) Verify -benchtime 3x ./internal/format/joblog -log.size 2000000000
bench-growth: build
	SERIALIZE=bin/serialize python3 bench/growth.py
bench-scale:
	$(GO_BENCH) 'Scale|SPMD' -benchtime 3x ./internal/testing/jobgen
bench-overlap:
	$(GO_BENCH) 'Overlap|Prediction' -benchtime 4x ./schedule ./internal/model/timing
bench-allreduce: build
	SERIALIZE=bin/serialize python3 bench/allreduce.py
bench-nccl:
	$(GO_BENCH) Overhead ./internal/backend/gpu
bench-store: build
	$(CC) -shared -fPIC -o bin/numeric_names.so bench/numeric_names.c
	go build -tags noepoll -o bin/serialize-noepoll ./cmd/serialize
	LD_PRELOAD=$(CURDIR)/bin/numeric_names.so $(call python,torch) bench/store.py
	$(GO_BENCH) Meet ./store
bench-agree:
	$(GO_BENCH) Agree -benchtime 3x ./run
bench-kvstore:
	LOCKSTEP_TORCH_PYTHON=$$(scripts/conda-env torch)/bin/python $(GO_BENCH) Rows ./kvstore
bench-pipeline:
	$(GO_BENCH) HandOff ./pipeline
bench-package: build
	PYTHONPATH=python PATH=$(CURDIR)/bin:$$PATH $(call python,tensorflow) bench/package.py
bench-torch-calls: build
	PYTHONPATH=python PATH=$(CURDIR)/bin:$$PATH $(call python,torch) -m torch.distributed.run --nproc-per-node 2 bench/torch_calls.py
bench-watch: build
	$(call python,torch) bench/watch.py
	$(GO_BENCH) KeepUp -benchtime 20x ./internal/job/watch
bench-detectors: build
	$(call python,torch) bench/detectors.py
bench-watch-jax: build
	$(call python,jax) bench/watch_jax.py
bench-rehearse: build
	GLOO_SOCKET_IFNAME=lo $(call python,torch) bench/rehearse.py
bench-worker: build
	$(call python,tensorflow) bench/worker.py

clean:
	rm -rf bin dist
