# `make demo` and `make test` need only Go, make and a C compiler. The other
# targets fetch their tools from conda-forge: see scripts/conda-env.

# go-nvml's header marks much of itself as deprecated.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

FRAMEWORKS = tensorflow torch jax

.PHONY: build demo test interop $(FRAMEWORKS:%=interop-%) header-check gpu-test portable lint clean

build:
	go build -o bin/serialize ./cmd/serialize

demo: build
	bin/serialize demo

# TESTFLAGS=-race adds the race detector.
test:
	go test $(TESTFLAGS) ./...

# Runs rewritten graphs, the store, the worker and the Python package against the real frameworks.
interop: $(FRAMEWORKS:%=interop-%)

$(FRAMEWORKS:%=interop-%): interop-%: build
	env=$$(scripts/conda-env $*) && SERIALIZE=$(CURDIR)/bin/serialize $$env/bin/python -m pytest -q interop/$*

# Holds the bindings to the real NCCL library and headers.
header-check:
	env=$$(scripts/conda-env nccl) && LOCKSTEP_NCCL_PREFIX=$$env go test -count=1 ./nccl

gpu-test:
	go test -c -o bin/gpu-test/ ./nccl ./internal/backend/gpu
	@echo "Copy bin/gpu-test to a machine with a GPU and NCCL, and run each binary there as"
	@echo "  LOCKSTEP_GPU_TEST=1 ./NAME.test -test.run '^TestGPU$$' -test.v"

portable:
	for os in linux darwin windows; do CGO_ENABLED=0 GOOS=$$os go build ./... || exit; done

lint:
	env=$$(scripts/conda-env lint) && $$env/bin/golangci-lint run ./... && $$env/bin/ruff check .

clean:
	rm -rf bin dist
