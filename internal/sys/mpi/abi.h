// One face over the two MPI ABIs. Open MPI's handles are pointers, and MPICH's
// are ints; on this side of the boundary both are uintptr_t.
#pragma once

#include <stdint.h>

#define MPI_SYMBOLS(X)                                                                          \
  X(Init_thread) X(Finalize) X(Error_string) X(Comm_set_errhandler) X(Comm_rank) X(Comm_size)   \
  X(Comm_split) X(Comm_free) X(Op_create) X(Test) X(Iallreduce) X(Iallgather)                   \
  X(Ireduce_scatter_block) X(Ialltoall) X(Ibcast) X(Ireduce) X(Issend) X(Irecv)

typedef struct {
#define FIELD(name) void *name;
  MPI_SYMBOLS(FIELD)
  int openMPI;
} library;

// In the order of Kind, in mpi.go.
enum { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, BROADCAST, REDUCE, SEND, RECV };

typedef struct { int code; uintptr_t value; } result;

const char *symbolNames(void);
result initialize(library *, uintptr_t world, uintptr_t errorsReturn, int *rank, int *size);
int finalize(library *);
void errorString(library *, int code, char text[1024]);
result split(library *, uintptr_t comm, int color, int key);
int freeComm(library *, uintptr_t comm);
result createOp(library *, int index);
result start(library *, int kind, void *in, void *out, int count, uintptr_t type, uintptr_t op,
    int peer, uintptr_t comm);
result test(library *, uintptr_t request);
