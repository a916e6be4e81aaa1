// Plain NCCL from C, on a blocking communicator unless NCCL_COMM_BLOCKING=0. For each
// number on standard input it runs that many steps, and prints the nanoseconds that
// each took. The argument is one of the patterns of BenchmarkOverhead.
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "standin.h"

enum { PER_STEP = 64, COUNT = 16, BYTES = 4 * COUNT };
#define MUST(call) if (call) return fprintf(stderr, "%s failed\n", #call), 1
#define AWAIT(query) while ((query) == CUDA_ERROR_NOT_READY) sched_yield()

// settle waits for a call to finish, which on a blocking communicator it has.
static int settle(ncclResult_t state, ncclComm_t *comm) {
  while (state == ncclInProgress) sched_yield(), ncclCommGetAsyncError(*comm, &state);
  return state;
}

int main(int argc, char **argv) {
  bool awaited = !strcmp(argv[1], "awaited"), checked = !strcmp(argv[1], "step");
  CUcontext context;
  CUstream stream, copies;
  CUevent events[PER_STEP];
  CUdeviceptr buffer;
  void *pinned;
  ncclUniqueId id;
  ncclComm_t comm;
  MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
  MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) || cuStreamCreate(&copies, CU_STREAM_NON_BLOCKING));
  MUST(cuMemAlloc_v2(&buffer, BYTES) || cuMemAllocHost_v2(&pinned, BYTES) || ncclGetUniqueId(&id));
  for (int i = 0; i < PER_STEP; i++) MUST(cuEventCreate(&events[i], CU_EVENT_DISABLE_TIMING));
  MUST(settle(ncclCommInitRankConfig(&comm, 1, id, 0, NULL), &comm));

  for (int steps; scanf("%d", &steps) == 1; fflush(stdout))
    while (steps--) {
      struct timespec start, end;
      clock_gettime(CLOCK_MONOTONIC, &start);
      for (int i = 0; i < PER_STEP; i++) {
        MUST(settle(ncclAllReduce((void *)buffer, (void *)buffer, COUNT, ncclFloat32, ncclSum, comm, stream), &comm));
        if (awaited) MUST(cuStreamSynchronize(stream));
        if (checked) MUST(cuEventRecord(events[i], stream));
      }
      if (!checked) MUST(cuStreamSynchronize(stream));
      for (int i = 0; checked && i < PER_STEP; i++) {
        AWAIT(cuEventQuery(events[i]));
        MUST(cuMemcpyDtoHAsync_v2(pinned, buffer, BYTES, copies));
        AWAIT(cuStreamQuery(copies));
        MUST(cuMemcpyHtoDAsync_v2(buffer, pinned, BYTES, copies));
        AWAIT(cuStreamQuery(copies));
      }
      clock_gettime(CLOCK_MONOTONIC, &end);
      printf("%.0f\n", (end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec);
    }
  return ncclCommDestroy(comm);
}
