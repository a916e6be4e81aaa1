//go:build cgo && linux

package nccl

/*
#include <stdint.h>
#include <stdlib.h>
#include "api.h"

#define FIELD(result, name, parameters) result (*name) parameters;
#define NAME(result, name, parameters) #name " "
typedef struct {
  NCCL_FUNCTIONS(FIELD)
  NCCL_LATER_FUNCTIONS(FIELD)
} engine;
static const char *engineSymbols(int later) {
  return later ? NCCL_FUNCTIONS(NAME) NCCL_LATER_FUNCTIONS(NAME) : NCCL_FUNCTIONS(NAME);
}

// Go holds C's pointers as numbers, which cgo does not check on each call.
typedef uintptr_t H;
#define LIB ((engine *)e)

static const char *errorString(H e, ncclResult_t code) { return LIB->ncclGetErrorString(code); }
static const char *lastError(H e) { return LIB->ncclGetLastError(NULL); }
static ncclResult_t getVersion(H e, int *v) { return LIB->ncclGetVersion(v); }
static ncclResult_t getUniqueId(H e, ncclUniqueId *id) { return LIB->ncclGetUniqueId(id); }
static ncclResult_t groupStart(H e) { return LIB->ncclGroupStart(); }
static ncclResult_t groupEnd(H e) { return LIB->ncclGroupEnd(); }

// NCCL may write through its ncclComm_t * after a non-blocking call has
// returned, so a communicator's handle is the address of a slot in C memory.
#define COMM (*(ncclComm_t *)slot)

static H newSlot(void) { return (H)calloc(1, sizeof(ncclComm_t)); }
static ncclResult_t initRank(H e, H slot, int size, ncclUniqueId *id, int rank, int share) {
  ncclConfig_t config = CONFIG(0, share ? 1 : CONFIG_UNSET);
  return LIB->ncclCommInitRankConfig(&COMM, size, *id, rank, &config);
}
static ncclResult_t splitBlocking(H e, H slot, int rank, H child) {
  ncclConfig_t config = CONFIG(1, CONFIG_UNSET);
  return LIB->ncclCommSplit ? LIB->ncclCommSplit(COMM, 0, rank, (ncclComm_t *)child, &config) : ncclInvalidUsage;
}
// Before 2.26 a finished call stays in its thread's state until the communicator is
// next used, and a call on another one fails on it. Asking for the size is a use.
static ncclResult_t state(H e, H slot) {
  int size;
  if (!__atomic_load_n(&COMM, __ATOMIC_ACQUIRE)) return ncclInProgress; // a split has yet to give it
  ncclResult_t async, code = LIB->ncclCommGetAsyncError(COMM, &async);
  return code != ncclSuccess ? code : async != ncclSuccess ? async : LIB->ncclCommCount(COMM, &size);
}
static ncclResult_t finalize(H e, H slot) { return LIB->ncclCommFinalize(COMM); }
static ncclResult_t end(H e, H slot, int abort) {
  ncclResult_t code = !COMM ? ncclSuccess : abort ? LIB->ncclCommAbort(COMM) : LIB->ncclCommDestroy(COMM);
  free((void *)slot);
  return code;
}

#define DATA uint64_t in, uint64_t out, size_t n, int type, int op, int peer, H slot, H stream
#define IN (const void *)(uintptr_t)in
#define OUT (void *)(uintptr_t)out
#define ON COMM, (CUstream)stream
static ncclResult_t allReduce(H e, DATA) { return LIB->ncclAllReduce(IN, OUT, n, type, op, ON); }
static ncclResult_t reduceScatter(H e, DATA) { return LIB->ncclReduceScatter(IN, OUT, n, type, op, ON); }
static ncclResult_t reduce(H e, DATA) { return LIB->ncclReduce(IN, OUT, n, type, op, peer, ON); }
static ncclResult_t allGather(H e, DATA) { return LIB->ncclAllGather(IN, OUT, n, type, ON); }
static ncclResult_t broadcast(H e, DATA) { return LIB->ncclBroadcast(IN, OUT, n, type, peer, ON); }
static ncclResult_t sendTo(H e, DATA) { return LIB->ncclSend(IN, n, type, peer, ON); }
static ncclResult_t recvFrom(H e, DATA) { return LIB->ncclRecv(OUT, n, type, peer, ON); }
*/
import "C"

import (
	"fmt"
	"strings"
	"unsafe"

	"github.com/lockstep-sched/lockstep/internal/sys/dl"
	"github.com/lockstep-sched/lockstep/tensor"
)

var (
	dataTypes = map[tensor.DType]C.int{
		tensor.Int8: C.ncclInt8, tensor.Uint8: C.ncclUint8,
		tensor.Int32: C.ncclInt32, tensor.Uint32: C.ncclUint32,
		tensor.Int64: C.ncclInt64, tensor.Uint64: C.ncclUint64,
		tensor.Float16: C.ncclFloat16, tensor.BFloat16: C.ncclBfloat16,
		tensor.Float32: C.ncclFloat32, tensor.Float64: C.ncclFloat64,
	}
	reductions = map[tensor.Reduction]C.int{
		tensor.Sum: C.ncclSum, tensor.Prod: C.ncclProd, tensor.Max: C.ncclMax, tensor.Min: C.ncclMin,
		tensor.Avg: C.ncclAvg,
	}
)

type engine struct{ c C.H }

func loadNCCL() (ncclAPI, error) {
	lib, err := dl.Open(ncclVariable, false, "libnccl.so.2")
	if err != nil {
		return nil, err
	}
	table := C.calloc(1, C.sizeof_engine)
	if err := lib.Bind(table, C.GoString(C.engineSymbols(0))); err != nil {
		return nil, fmt.Errorf("%w; NCCL 2.14 or later is needed", err)
	}
	e := engine{C.H(uintptr(table))}
	if version, err := e.version(); err != nil || version < splitVersion {
		return e, err
	}
	return e, lib.Bind(table, C.GoString(C.engineSymbols(1)))
}

func (e engine) check(name string, code C.ncclResult_t) error {
	if code == C.ncclSuccess || code == C.ncclInProgress {
		return nil
	}
	text := C.GoString(C.errorString(e.c, code))
	if detail := strings.TrimSpace(C.GoString(C.lastError(e.c))); detail != "" {
		text += ": " + detail
	}
	return fmt.Errorf("%s: %s (NCCL error %d)", name, text, code)
}

func (e engine) version() (int, error) {
	var v C.int
	err := e.check("ncclGetVersion", C.getVersion(e.c, &v))
	return int(v), err
}

func (e engine) uniqueID() (ID, error) {
	var id [C.UNIQUE_ID_BYTES]byte
	err := e.check("ncclGetUniqueId", C.getUniqueId(e.c, (*C.ncclUniqueId)(unsafe.Pointer(&id))))
	return id, err
}

func (e engine) initRank(id ID, size, rank int, share bool) (handle, error) {
	slot, shares := C.newSlot(), C.int(0)
	if share {
		shares = 1
	}
	code := C.initRank(e.c, slot, C.int(size), (*C.ncclUniqueId)(unsafe.Pointer(&id)), C.int(rank), shares)
	if err := e.check("ncclCommInitRankConfig", code); err != nil {
		C.end(e.c, slot, 1)
		return 0, err
	}
	return handle(slot), nil
}

// splitBlocking returns a handle even with an error: NCCL may write to it until the parent has ended.
func (e engine) splitBlocking(parent handle, rank int) (handle, error) {
	child := C.newSlot()
	return handle(child), e.check("ncclCommSplit", C.splitBlocking(e.c, C.H(parent), C.int(rank), child))
}

func (e engine) poll(comm handle) (bool, error) {
	code := C.state(e.c, C.H(comm))
	return code == C.ncclSuccess, e.check("communicator failed", code)
}

func (e engine) finalize(comm handle) error {
	return e.check("ncclCommFinalize", C.finalize(e.c, C.H(comm)))
}

func (e engine) destroy(comm handle) error {
	return e.check("ncclCommDestroy", C.end(e.c, C.H(comm), 0))
}

func (e engine) abort(comm handle) error { return e.check("ncclCommAbort", C.end(e.c, C.H(comm), 1)) }
func (e engine) groupStart() error       { return e.check("ncclGroupStart", C.groupStart(e.c)) }
func (e engine) groupEnd() error         { return e.check("ncclGroupEnd", C.groupEnd(e.c)) }

func (e engine) launch(c call, comm, stream handle) error {
	dtype, ok := dataTypes[c.dtype]
	if !ok {
		return fmt.Errorf("%s: unsupported type %v", c.name, c.dtype)
	}
	op, ok := reductions[c.reduction]
	if !ok && (c.name == allReduce || c.name == reduceScatter || c.name == reduce) {
		return fmt.Errorf("%s: unsupported reduction %q", c.name, c.reduction)
	}
	in, out, n, peer := C.uint64_t(c.in.address), C.uint64_t(c.out.address), C.size_t(c.count), C.int(c.peer)
	var code C.ncclResult_t
	slot, s := C.H(comm), C.H(stream)
	switch c.name {
	case allReduce:
		code = C.allReduce(e.c, in, out, n, dtype, op, peer, slot, s)
	case reduceScatter:
		code = C.reduceScatter(e.c, in, out, n, dtype, op, peer, slot, s)
	case reduce:
		code = C.reduce(e.c, in, out, n, dtype, op, peer, slot, s)
	case allGather:
		code = C.allGather(e.c, in, out, n, dtype, op, peer, slot, s)
	case broadcast:
		code = C.broadcast(e.c, in, out, n, dtype, op, peer, slot, s)
	case send:
		code = C.sendTo(e.c, in, out, n, dtype, op, peer, slot, s)
	case recv:
		code = C.recvFrom(e.c, in, out, n, dtype, op, peer, slot, s)
	}
	return e.check(c.name, code)
}
