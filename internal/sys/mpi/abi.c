//go:build cgo && linux

#include "abi.h"

#include <stddef.h>

#include "_cgo_export.h"

// BOTH compiles its body once for each ABI, with H as the type of a handle.
#define BOTH(...)                                                             \
  if (m->openMPI) { typedef uintptr_t H; __VA_ARGS__ } else { typedef int H; __VA_ARGS__ }
#define CALL(name, ...) ((int (*)(__VA_ARGS__))m->name)
#define IN_PLACE ((void *)(intptr_t)(m->openMPI ? 1 : -1))
#define STATUS_IGNORE ((void *)(intptr_t)(m->openMPI ? 0 : 1))

enum { THREAD_SERIALIZED = 2 };

const char *symbolNames(void) {
#define NAME(name) "MPI_" #name " "
  return MPI_SYMBOLS(NAME);
}

// The value is whether any thread may call MPI, one at a time.
result initialize(library *m, uintptr_t world, uintptr_t errorsReturn, int *rank, int *size) {
  int provided = 0, code = CALL(Init_thread, int *, char ***, int, int *)(NULL, NULL, THREAD_SERIALIZED, &provided);
  BOTH(
    if (!code) code = CALL(Comm_set_errhandler, H, H)(world, errorsReturn);
    if (!code) code = CALL(Comm_rank, H, int *)(world, rank);
    if (!code) code = CALL(Comm_size, H, int *)(world, size);
  )
  return (result){code, provided >= THREAD_SERIALIZED};
}

int finalize(library *m) { return CALL(Finalize, void)(); }

void errorString(library *m, int code, char text[1024]) {
  int length;
  CALL(Error_string, int, char *, int *)(code, text, &length);
}

result split(library *m, uintptr_t comm, int color, int key) {
  BOTH(H out = 0; int code = CALL(Comm_split, H, int, int, H *)(comm, color, key, &out); return (result){code, out};)
}

int freeComm(library *m, uintptr_t comm) {
  BOTH(H h = comm; return CALL(Comm_free, H *)(&h);)
}

// MPI passes a user's reduction no context, so each needs a function of its own.
typedef void reduction(void *, void *, int *, void *);
#define FOUR(X, type) X(type, 0) X(type, 1) X(type, 2) X(type, 3)
#define ALL(X) FOUR(X, 0) FOUR(X, 1) FOUR(X, 2) FOUR(X, 3) FOUR(X, 4) \
  FOUR(X, 5) FOUR(X, 6) FOUR(X, 7) FOUR(X, 8) FOUR(X, 9)
#define DEFINE(type, op) \
  static void reduce##type##op(void *in, void *inout, int *count, void *t) { \
    lockstepReduce(type, op, in, inout, *count); \
  }
#define ENTRY(type, op) reduce##type##op,
ALL(DEFINE)

result createOp(library *m, int index) {
  static reduction *const table[] = {ALL(ENTRY)};
  BOTH(H out = 0; int code = CALL(Op_create, reduction *, int, H *)(table[index], 1, &out); return (result){code, out};)
}

result start(library *m, int kind, void *in, void *out, int n, uintptr_t type, uintptr_t op, int peer, uintptr_t comm) {
  void *source = in && in == out ? IN_PLACE : in;
  BOTH(
    typedef void *P;
    H r = 0;
    int code = -1;
    switch (kind) {
      case ALL_REDUCE: code = CALL(Iallreduce, P, P, int, H, H, H, H *)(source, out, n, type, op, comm, &r); break;
      case REDUCE_SCATTER:
        code = CALL(Ireduce_scatter_block, P, P, int, H, H, H, H *)(in, out, n, type, op, comm, &r);
        break;
      case REDUCE: code = CALL(Ireduce, P, P, int, H, H, int, H, H *)(source, out, n, type, op, peer, comm, &r); break;
      case ALL_GATHER:
        code = CALL(Iallgather, P, int, H, P, int, H, H, H *)(in, n, type, out, n, type, comm, &r);
        break;
      case ALL_TO_ALL: code = CALL(Ialltoall, P, int, H, P, int, H, H, H *)(in, n, type, out, n, type, comm, &r); break;
      case BROADCAST: code = CALL(Ibcast, P, int, H, int, H, H *)(out, n, type, peer, comm, &r); break;
      case SEND: code = CALL(Issend, P, int, H, int, int, H, H *)(in, n, type, peer, 0, comm, &r); break;
      case RECV: code = CALL(Irecv, P, int, H, int, int, H, H *)(out, n, type, peer, 0, comm, &r); break;
    }
    return (result){code, r};
  )
}

// The value is whether the request is done, in which case MPI has freed it.
result test(library *m, uintptr_t request) {
  BOTH(H r = request; int done = 0, code = CALL(Test, H *, int *, void *)(&r, &done, STATUS_IGNORE);
       return (result){code, done};)
}
