// One rank of a plain C all-reduce on a blocking communicator, timed and printed as by
// `serialize bench allreduce --json`. It opens the libraries itself, to build without CUDA.
//
// usage: RANK=R WORLD_SIZE=N LOCAL_RANK=G allreduce ID_FILE BYTES...
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "api.h"

enum { WARMUPS = 2, SAMPLES = 21 };

#define ALL_CUDA_FUNCTIONS(X) CUDA_FUNCTIONS(X) X(cuStreamSynchronize, , (CUstream))
#define NCCL_POINTER(result, name, parameters) static result(*name) parameters;
#define CUDA_POINTER(name, suffix, parameters) static CUresult(*name) parameters;
NCCL_FUNCTIONS(NCCL_POINTER)
ALL_CUDA_FUNCTIONS(CUDA_POINTER)

#define MUST(call) must(call, #call)
static void must(int code, const char *what) {
  if (code) fprintf(stderr, "allreduce: %s gave %d\n", what, code), exit(1);
}

static void *find(const char *variable, const char *usual, const char *symbol) {
  const char *path = getenv(variable);
  void *library = dlopen(path && *path ? path : usual, RTLD_NOW), *found = library ? dlsym(library, symbol) : NULL;
  if (!found) fprintf(stderr, "allreduce: %s\n", dlerror()), exit(1);
  return found;
}

static int number(const char *variable) {
  must(!getenv(variable), variable);
  return atoi(getenv(variable));
}

// Rank 0 writes the ID, and the others wait for the whole of it. Whoever started them sets the deadline.
static ncclUniqueId share(const char *path, int rank) {
  ncclUniqueId id;
  if (rank == 0) {
    FILE *file = fopen(path, "wb");
    MUST(!file || ncclGetUniqueId(&id) || !fwrite(&id, sizeof id, 1, file) || fclose(file));
  }
  for (size_t got = rank == 0; !got; usleep(10000)) {
    FILE *file = fopen(path, "rb");
    if (file) got = fread(&id, sizeof id, 1, file), fclose(file);
  }
  return id;
}

static ncclComm_t comm;
static CUstream stream;

static void reduce(CUdeviceptr data, size_t count, ncclDataType_t type, ncclRedOp_t op) {
  MUST(ncclAllReduce((void *)data, (void *)data, count, type, op, comm, stream));
  MUST(cuStreamSynchronize(stream));
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static int rising(const void *a, const void *b) {
  return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

// measure returns the median time of one sum on the slowest rank, and checks a sum.
static double measure(size_t bytes, int ranks) {
  size_t count = bytes / 4;
  int repeats = bytes < 64 << 10 ? 50 : bytes < 4 << 20 ? 4 : 1;
  CUdeviceptr data, small;
  float *input;
  double *times;
  MUST(cuMemAlloc(&data, bytes) || cuMemAlloc(&small, SAMPLES * sizeof *times));
  MUST(cuMemAllocHost((void **)&input, bytes) || cuMemAllocHost((void **)&times, SAMPLES * sizeof *times));
  for (size_t i = 0; i < count; i++) input[i] = i % 61;
  for (int sample = -WARMUPS; sample < SAMPLES; sample++) {
    MUST(cuMemcpyHtoDAsync(data, input, bytes, stream));
    reduce(small, 1, ncclUint8, ncclMax); // a barrier
    double start = microseconds();
    for (int i = 0; i < repeats; i++) reduce(data, count, ncclFloat32, ncclSum);
    if (sample >= 0) times[sample] = (microseconds() - start) / repeats;
  }
  MUST(cuMemcpyHtoDAsync(data, input, bytes, stream) || cuMemcpyHtoDAsync(small, times, SAMPLES * 8, stream));
  reduce(data, count, ncclFloat32, ncclSum);
  reduce(small, SAMPLES, ncclFloat64, ncclMax);
  MUST(cuMemcpyDtoHAsync(input, data, bytes, stream) || cuMemcpyDtoHAsync(times, small, SAMPLES * 8, stream));
  MUST(cuStreamSynchronize(stream));
  for (size_t i = 0; i < count; i++) MUST(input[i] != ranks * (i % 61));
  qsort(times, SAMPLES, sizeof *times, rising);
  double median = times[SAMPLES / 2];
  MUST(cuMemFree(data) || cuMemFree(small) || cuMemFreeHost(input) || cuMemFreeHost(times));
  return median;
}

int main(int argc, char **argv) {
#define BIND_CUDA(name, suffix, parameters) name = find("LOCKSTEP_CUDA_LIBRARY", "libcuda.so.1", #name #suffix);
#define BIND_NCCL(result, name, parameters) name = find("LOCKSTEP_NCCL_LIBRARY", "libnccl.so.2", #name);
  ALL_CUDA_FUNCTIONS(BIND_CUDA)
  NCCL_FUNCTIONS(BIND_NCCL)
  int rank = number("RANK"), ranks = number("WORLD_SIZE");
  CUdevice device;
  CUcontext context;
  ncclConfig_t config = CONFIG(1, CONFIG_UNSET);
  MUST(argc < 3 || cuInit(0) || cuDeviceGet(&device, number("LOCAL_RANK")));
  MUST(cuDevicePrimaryCtxRetain(&context, device) || cuCtxSetCurrent(context));
  MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  MUST(ncclCommInitRankConfig(&comm, ranks, share(argv[1], rank), rank, &config));

  double times[argc];
  for (int i = 2; i < argc; i++) times[i] = measure(atol(argv[i]), ranks);
  for (int i = 2; i < argc && rank == 0; i++)
    printf("%s{\"bytes\":%s,\"time_us\":%f,\"busbw\":%f}%s", i == 2 ? "{\"results\":[" : ",", argv[i], times[i],
        atol(argv[i]) / times[i] / 1e3 * 2 * (ranks - 1) / ranks, i == argc - 1 ? "]}\n" : "");
  fflush(stdout);
  return ncclCommDestroy(comm);
}
