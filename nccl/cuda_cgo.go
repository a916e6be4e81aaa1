//go:build cgo && linux

package nccl

/*
#include <stdint.h>
#include <stdlib.h>
#include "api.h"

#define FIELD(name, suffix, parameters) CUresult (*name) parameters;
#define NAME(name, suffix, parameters) #name #suffix " "
typedef struct { CUDA_FUNCTIONS(FIELD) } driver;
static const char *driverSymbols(void) { return CUDA_FUNCTIONS(NAME); }

// Go holds C's pointers as numbers, which cgo does not check on each call.
typedef uintptr_t H;
#define LIB ((driver *)d)

static const char *describeError(H d, CUresult code) {
  const char *text = NULL;
  return LIB->cuGetErrorString(code, &text) == CUDA_SUCCESS ? text : "unknown error";
}
static CUresult start(H d) { return LIB->cuInit(0); }
static CUresult deviceCount(H d, int *n) { return LIB->cuDeviceGetCount(n); }

#define TRY(call) do { CUresult code = LIB->call; if (code != CUDA_SUCCESS) return code; } while (0)
#define DEVICE CUdevice device; TRY(cuDeviceGet(&device, ordinal))

static CUresult describe(H d, int ordinal, char *name, int size, CUuuid *id, size_t *memory) {
  DEVICE;
  TRY(cuDeviceGetName(name, size, device));
  TRY(cuDeviceGetUuid(id, device));
  return LIB->cuDeviceTotalMem(memory, device);
}
static CUresult retain(H d, int ordinal, uintptr_t *ctx) {
  DEVICE;
  return LIB->cuDevicePrimaryCtxRetain((CUcontext *)ctx, device);
}
static CUresult release(H d, int ordinal) { DEVICE; return LIB->cuDevicePrimaryCtxRelease(device); }

// The current context belongs to the thread, and a goroutine may change threads
// between two calls into C, so each call sets it.
#define IN(call) { TRY(cuCtxSetCurrent((CUcontext)ctx)); return LIB->call; }

static CUresult setCurrent(H d, H ctx) { return LIB->cuCtxSetCurrent((CUcontext)ctx); }
static CUresult memAlloc(H d, H ctx, CUdeviceptr *p, size_t n) IN(cuMemAlloc(p, n))
static CUresult memFree(H d, H ctx, CUdeviceptr p) IN(cuMemFree(p))
static CUresult allocPinned(H d, H ctx, void **p, size_t n) IN(cuMemAllocHost(p, n))
static CUresult freePinned(H d, H ctx, void *p) IN(cuMemFreeHost(p))
static CUresult upload(H d, H ctx, CUdeviceptr dst, void *src, size_t n, H s)
  IN(cuMemcpyHtoDAsync(dst, src, n, (CUstream)s))
static CUresult download(H d, H ctx, void *dst, CUdeviceptr src, size_t n, H s)
  IN(cuMemcpyDtoHAsync(dst, src, n, (CUstream)s))
static CUresult copyWithin(H d, H ctx, CUdeviceptr dst, CUdeviceptr src, size_t n, H s)
  IN(cuMemcpyDtoDAsync(dst, src, n, (CUstream)s))
static CUresult ordinalOf(H d, H ctx, CUdeviceptr p, int *ordinal)
  IN(cuPointerGetAttribute(ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, p))
static CUresult streamContext(H d, H ctx, H s, H *of) IN(cuStreamGetCtx((CUstream)s, (CUcontext *)of))
static CUresult streamCreate(H d, H ctx, H *s) IN(cuStreamCreate((CUstream *)s, CU_STREAM_NON_BLOCKING))
static CUresult streamDestroy(H d, H ctx, H s) IN(cuStreamDestroy((CUstream)s))
static CUresult streamQuery(H d, H ctx, H s) IN(cuStreamQuery((CUstream)s))
static CUresult streamWait(H d, H ctx, H s, H e) IN(cuStreamWaitEvent((CUstream)s, (CUevent)e, 0))
static CUresult eventCreate(H d, H ctx, H *e) IN(cuEventCreate((CUevent *)e, CU_EVENT_DISABLE_TIMING))
static CUresult eventDestroy(H d, H ctx, H e) IN(cuEventDestroy((CUevent)e))
static CUresult eventRecord(H d, H ctx, H s, H e) IN(cuEventRecord((CUevent)e, (CUstream)s))
static CUresult eventQuery(H d, H ctx, H e) IN(cuEventQuery((CUevent)e))
*/
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/lockstep-sched/lockstep/internal/sys/dl"
)

type driver struct{ c C.H }

func loadCUDA() (cudaAPI, error) {
	lib, err := dl.Open(cudaVariable, false, "libcuda.so.1")
	if err != nil {
		return nil, err
	}
	table := C.malloc(C.sizeof_driver)
	if err := lib.Bind(table, C.GoString(C.driverSymbols())); err != nil {
		return nil, fmt.Errorf("%w; a driver for CUDA 11.4 or later is needed", err)
	}
	return driver{C.H(uintptr(table))}, nil
}

func (d driver) check(name string, code C.CUresult) error {
	if code == C.CUDA_SUCCESS {
		return nil
	}
	return fmt.Errorf("%s: %s (CUDA error %d)", name, C.GoString(C.describeError(d.c, code)), code)
}

func (d driver) query(name string, code C.CUresult) (bool, error) {
	if code == C.CUDA_ERROR_NOT_READY {
		return false, nil
	}
	return code == C.CUDA_SUCCESS, d.check(name, code)
}

func (d driver) deviceCount() (int, error) {
	switch code := C.start(d.c); code {
	case C.CUDA_SUCCESS:
	case C.CUDA_ERROR_NO_DEVICE:
		return 0, nil
	default:
		return 0, fmt.Errorf("the CUDA driver is %w: %w", ErrUnavailable, d.check("cuInit", code))
	}
	var n C.int
	err := d.check("cuDeviceGetCount", C.deviceCount(d.c, &n))
	return int(n), err
}

func (d driver) describe(ordinal int) (GPU, error) {
	var (
		name   [256]C.char
		id     C.CUuuid
		memory C.size_t
	)
	//nolint:gocritic // on code that cgo generates
	code := C.describe(d.c, C.int(ordinal), &name[0], C.int(len(name)-1), &id, &memory)
	//nolint:gocritic // on code that cgo generates
	b := C.GoBytes(unsafe.Pointer(&id), C.sizeof_CUuuid)
	return GPU{
		Name:   C.GoString(&name[0]),
		UUID:   fmt.Sprintf("GPU-%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:]),
		Memory: uint64(memory),
	}, d.check("cuDeviceGet", code)
}

func (d driver) retain(ordinal int) (handle, error) {
	var ctx C.H
	err := d.check("cuDevicePrimaryCtxRetain", C.retain(d.c, C.int(ordinal), &ctx))
	return handle(ctx), err
}

func (d driver) release(ordinal int) error {
	return d.check("cuDevicePrimaryCtxRelease", C.release(d.c, C.int(ordinal)))
}

func (d driver) setCurrent(ctx handle) error {
	return d.check("cuCtxSetCurrent", C.setCurrent(d.c, C.H(ctx)))
}

func (d driver) alloc(ctx handle, n int) (uint64, error) {
	var p C.CUdeviceptr
	err := d.check("cuMemAlloc", C.memAlloc(d.c, C.H(ctx), &p, C.size_t(n)))
	return uint64(p), err
}

func (d driver) free(ctx handle, address uint64) error {
	return d.check("cuMemFree", C.memFree(d.c, C.H(ctx), C.CUdeviceptr(address)))
}

func (d driver) allocPinned(ctx handle, n int) ([]byte, error) {
	var p unsafe.Pointer
	code := C.allocPinned(d.c, C.H(ctx), &p, C.size_t(n)) //nolint:gocritic // on code that cgo generates
	if err := d.check("cuMemAllocHost", code); err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(p), n), nil
}

func (d driver) freePinned(ctx handle, p []byte) error {
	return d.check("cuMemFreeHost", C.freePinned(d.c, C.H(ctx), unsafe.Pointer(&p[0])))
}

func (d driver) upload(ctx handle, dst uint64, pinned []byte, stream handle) error {
	return d.check("cuMemcpyHtoDAsync",
		C.upload(d.c, C.H(ctx), C.CUdeviceptr(dst), unsafe.Pointer(&pinned[0]), C.size_t(len(pinned)), C.H(stream)))
}

func (d driver) download(ctx handle, pinned []byte, src uint64, stream handle) error {
	return d.check("cuMemcpyDtoHAsync",
		C.download(d.c, C.H(ctx), unsafe.Pointer(&pinned[0]), C.CUdeviceptr(src), C.size_t(len(pinned)), C.H(stream)))
}

func (d driver) copyWithin(ctx handle, dst, src uint64, n int, stream handle) error {
	return d.check("cuMemcpyDtoDAsync",
		C.copyWithin(d.c, C.H(ctx), C.CUdeviceptr(dst), C.CUdeviceptr(src), C.size_t(n), C.H(stream)))
}

func (d driver) ordinalOf(ctx handle, address uint64) (int, error) {
	var ordinal C.int
	err := d.check("cuPointerGetAttribute", C.ordinalOf(d.c, C.H(ctx), C.CUdeviceptr(address), &ordinal))
	return int(ordinal), err
}

func (d driver) streamContext(ctx, stream handle) (handle, error) {
	var of C.H
	err := d.check("cuStreamGetCtx", C.streamContext(d.c, C.H(ctx), C.H(stream), &of))
	return handle(of), err
}

func (d driver) newStream(ctx handle) (handle, error) {
	var s C.H
	err := d.check("cuStreamCreate", C.streamCreate(d.c, C.H(ctx), &s))
	return handle(s), err
}

func (d driver) closeStream(ctx, stream handle) error {
	return d.check("cuStreamDestroy", C.streamDestroy(d.c, C.H(ctx), C.H(stream)))
}

func (d driver) streamDone(ctx, stream handle) (bool, error) {
	return d.query("cuStreamQuery", C.streamQuery(d.c, C.H(ctx), C.H(stream)))
}

func (d driver) streamWait(ctx, stream, event handle) error {
	return d.check("cuStreamWaitEvent", C.streamWait(d.c, C.H(ctx), C.H(stream), C.H(event)))
}

func (d driver) newEvent(ctx handle) (handle, error) {
	var e C.H
	err := d.check("cuEventCreate", C.eventCreate(d.c, C.H(ctx), &e))
	return handle(e), err
}

func (d driver) closeEvent(ctx, event handle) error {
	return d.check("cuEventDestroy", C.eventDestroy(d.c, C.H(ctx), C.H(event)))
}

func (d driver) eventDone(ctx, event handle) (bool, error) {
	return d.query("cuEventQuery", C.eventQuery(d.c, C.H(ctx), C.H(event)))
}

func (d driver) record(ctx, stream, event handle) error {
	return d.check("cuEventRecord", C.eventRecord(d.c, C.H(ctx), C.H(stream), C.H(event)))
}
