// Package nccl binds NVIDIA's collective library, and as much of the CUDA driver
// as it takes to use it.
//
// The libraries are opened at run time, so a program builds without the CUDA
// toolkit and starts without a GPU. LOCKSTEP_NCCL_LIBRARY, LOCKSTEP_CUDA_LIBRARY
// and LOCKSTEP_NVML_LIBRARY name them in place of the system's search. Off Linux,
// or without cgo, everything fails with [ErrUnavailable].
//
// A hang can always be ended. NCCL keeps state per thread: make, use and close a
// communicator in one goroutine that has called [runtime.LockOSThread]. Devices,
// buffers, streams and events may be used from any goroutine, and leave their GPU
// current on its thread.
//
// Memory and streams are freed by whoever made them. [Device.WrapBuffer] and
// [Device.WrapStream] borrow the caller's; [Buffer.Pointer] and [Stream.Pointer]
// lend this package's.
package nccl

import (
	"errors"
	"fmt"
	"os"
	"sync"
)

// ErrUnavailable is wrapped by errors that mean a library or the driver is
// missing, too old or unable to start.
var ErrUnavailable = errors.New("not available")

const (
	ncclVariable = "LOCKSTEP_NCCL_LIBRARY"
	cudaVariable = "LOCKSTEP_CUDA_LIBRARY"
	nvmlVariable = "LOCKSTEP_NVML_LIBRARY"
)

// Version returns NCCL's version code: 22903 for 2.29.3. It needs no GPU.
func Version() (int, error) {
	lib, err := ncclLibrary.get()
	if err != nil {
		return 0, err
	}
	return lib.version()
}

// A handle is a C pointer that Go never follows.
type handle uintptr

// cudaAPI is the driver. Calls that take a context first make it current.
type cudaAPI interface {
	deviceCount() (int, error)
	describe(ordinal int) (GPU, error)
	retain(ordinal int) (ctx handle, err error)
	release(ordinal int) error

	alloc(ctx handle, n int) (uint64, error)
	free(ctx handle, address uint64) error
	allocPinned(ctx handle, n int) ([]byte, error)
	freePinned(ctx handle, p []byte) error
	upload(ctx handle, dst uint64, pinned []byte, stream handle) error
	download(ctx handle, pinned []byte, src uint64, stream handle) error
	copyWithin(ctx handle, dst, src uint64, n int, stream handle) error
	ordinalOf(ctx handle, address uint64) (int, error)

	streamContext(ctx, stream handle) (handle, error)
	newStream(ctx handle) (handle, error)
	closeStream(ctx, stream handle) error
	streamDone(ctx, stream handle) (bool, error)
	streamWait(ctx, stream, event handle) error
	newEvent(ctx handle) (handle, error)
	closeEvent(ctx, event handle) error
	eventDone(ctx, event handle) (bool, error)
	record(ctx, stream, event handle) error
	setCurrent(ctx handle) error
}

// ncclAPI is NCCL. Only poll tells "in progress" from success.
type ncclAPI interface {
	version() (int, error)
	uniqueID() (ID, error)
	initRank(id ID, size, rank int, share bool) (handle, error)
	splitBlocking(parent handle, rank int) (handle, error)
	poll(comm handle) (bool, error)
	finalize(comm handle) error
	destroy(comm handle) error
	abort(comm handle) error
	groupStart() error
	groupEnd() error
	launch(c call, comm, stream handle) error
}

// A library is loaded once for each value that its variable takes.
type library[API any] struct {
	what, variable string
	load           func() (API, error)

	mu     sync.Mutex
	loaded map[string]API
}

var (
	cudaLibrary = library[cudaAPI]{what: "the CUDA driver", variable: cudaVariable, load: loadCUDA}
	ncclLibrary = library[ncclAPI]{what: "NCCL", variable: ncclVariable, load: loadNCCL}
)

func (l *library[API]) get() (API, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	path := os.Getenv(l.variable)
	if api, ok := l.loaded[path]; ok {
		return api, nil
	}
	api, err := l.load()
	if err != nil {
		return api, fmt.Errorf("%s is %w: %w", l.what, ErrUnavailable, err)
	}
	if l.loaded == nil {
		l.loaded = map[string]API{}
	}
	l.loaded[path] = api
	return api, nil
}
