// The calls that a lane makes, from C: prints the nanoseconds that each of the given
// number of steps took.
#include <sched.h>
#include <stdio.h>
#include <time.h>

#include "standin.h"

enum { PER_STEP = 64, COUNT = 16 };
#define MUST(call) if (call) return fprintf(stderr, "%s failed\n", #call), 1

static int settle(ncclComm_t comm) {
  ncclResult_t state;
  do ncclCommGetAsyncError(comm, &state); while (state == ncclInProgress);
  return state;
}

int main(int argc, char **argv) {
  CUcontext context;
  CUstream stream;
  CUevent events[PER_STEP];
  CUdeviceptr buffer;
  ncclUniqueId id;
  ncclComm_t comm;
  ncclConfig_t config = {sizeof config, CONFIG_MAGIC, CONFIG_VERSION, .blocking = 0};
  MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
  MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) || cuMemAlloc_v2(&buffer, 4 * COUNT) || ncclGetUniqueId(&id));
  for (int i = 0; i < PER_STEP; i++) MUST(cuEventCreate(&events[i], CU_EVENT_DISABLE_TIMING));
  ncclCommInitRankConfig(&comm, 1, id, 0, &config);
  MUST(settle(comm));

  long steps = atol(argv[1]);
  for (long step = 0; step < steps; step++) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < PER_STEP; i++) {
      MUST(ncclAllReduce((void *)buffer, (void *)buffer, COUNT, ncclFloat32, ncclSum, comm, stream) % ncclInProgress);
      MUST(settle(comm) || cuEventRecord(events[i], stream));
    }
    for (int i = 0; i < PER_STEP; i++)
      while (cuEventQuery(events[i]) == CUDA_ERROR_NOT_READY) sched_yield();
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%.0f\n", (end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec);
  }
  return ncclCommDestroy(comm);
}
