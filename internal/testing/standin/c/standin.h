// Stand-ins for the CUDA driver and NCCL. Their prototypes come from the list
// that the bindings use, which a test checks against the real headers.
#ifndef STANDIN_H
#define STANDIN_H

#include <stdbool.h>
#include <stdlib.h>

#include "api.h"

#define DECLARE_NCCL(result, name, parameters) result name parameters;
#define DECLARE_CUDA(name, suffix, parameters) CUresult name##suffix parameters;
NCCL_FUNCTIONS(DECLARE_NCCL)
NCCL_LATER_FUNCTIONS(DECLARE_NCCL)
CUDA_FUNCTIONS(DECLARE_CUDA)
CUresult cuStreamSynchronize(CUstream); // for the C loops only

enum { MAX_GPUS = 64 };

static inline int setting(const char *name, int fallback) {
  const char *value = getenv(name);
  return value && *value ? atoi(value) : fallback;
}

// What the stand-in driver offers the stand-in NCCL. A GPU is named by its
// physical index, which CUDA_VISIBLE_DEVICES does not change.
int standinCurrentGPU(void); // -1 if the thread has no context
CUstream standinStream(CUstream, int gpu); // resolves the default stream
int standinStreamGPU(CUstream);
bool standinOwns(int gpu, const void *address, size_t size);
void standinDrain(int gpu); // waits for all its work, even work that hangs
void standinEnqueue(CUstream, void (*run)(void *), void *argument);

// The reduction of ncclDataType_t elements: into = into op from.
size_t typeSize(ncclDataType_t);
void combine(void *into, const void *from, size_t count, ncclDataType_t, ncclRedOp_t);
void divide(void *values, size_t count, ncclDataType_t, int by);

#endif
