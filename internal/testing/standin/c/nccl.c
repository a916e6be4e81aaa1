// NCCL without a GPU, strict about the rules that the real one has. Ranks meet
// in POSIX shared memory, whether they are threads or processes.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "comm.h"

static _Atomic(const char *) lastError = "";

ncclResult_t fail(ncclResult_t code, const char *why) {
  lastError = why;
  return code;
}

static int version(void) { return setting("LOCKSTEP_STANDIN_NCCL_VERSION", 23000); }

ncclResult_t ncclGetVersion(int *out) {
  *out = version();
  return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t code) {
#define CASE(name, value) if (code == value) return #name;
  NCCL_CONSTANTS(CASE)
  return "unknown result code";
}

const char *ncclGetLastError(ncclComm_t comm) { return lastError; }

static const char PREFIX[] = "/lockstep-standin-";

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  static atomic_int made;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  *id = (ncclUniqueId){0};
  snprintf(id->internal, sizeof id->internal, "%s%d-%d-%ld.%ld", PREFIX, getpid(), made++,
      (long)now.tv_sec, now.tv_nsec);
  return ncclSuccess;
}

// Communicators.

static pid_t thisThread(void) {
  static _Thread_local pid_t id;
  return id ? id : (id = syscall(SYS_gettid));
}

static ncclResult_t checkJoined(ncclComm_t c) {
  if (c->shared->joined < c->size) return ncclInProgress;
  shm_unlink(c->name);
  bool mayShare = version() >= 23000 && setting("NCCL_MULTI_RANK_GPU_ENABLE", 0);
  c->exclusive = !mayShare && !setting("LOCKSTEP_STANDIN_CONCURRENT", 0);
  c->state = READY;
  for (int a = 0; a < c->size && !mayShare; a++)
    for (int b = 0; b < a; b++)
      if (!memcmp(&c->shared->ranks[a], &c->shared->ranks[b], sizeof c->shared->ranks[a]))
        return c->error = fail(ncclInvalidUsage, "two ranks are on one GPU");
  return ncclSuccess;
}

// checkSplit hands the child over once all its ranks have joined it.
static ncclResult_t checkSplit(ncclComm_t c) {
  ncclResult_t state = checkJoined(c->child);
  if (state != ncclInProgress) *c->childOut = c->child, c->child = NULL;
  return state;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t c, ncclResult_t *state) {
  if (!c) return fail(ncclInvalidArgument, "no communicator");
  if (callInProgress(c)) *state = ncclInProgress;
  else if (c->error) *state = c->error == ncclRemoteError ? fail(c->error, "a peer aborted") : c->error;
  else if (c->state == JOINING) *state = checkJoined(c);
  else if (c->child) *state = checkSplit(c);
  else *state = c->state == FINALIZING && c->running ? ncclInProgress : ncclSuccess;
  return ncclSuccess;
}

// pending ends a call whose work goes on in the background.
static ncclResult_t pending(ncclComm_t c) {
  ncclResult_t state = ncclInProgress;
  c->inCall = c->blocking;
  while (c->blocking && state == ncclInProgress) {
    usleep(50);
    ncclCommGetAsyncError(c, &state);
  }
  c->inCall = false;
  return state;
}

static ncclResult_t join(ncclComm_t *out, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
  if (config && (config->magic != CONFIG_MAGIC || config->size < offsetof(configPrefix, cgaClusterSize)))
    return fail(ncclInvalidArgument, "the config is not initialized");
  if (rank < 0 || rank >= size || size > MAX_RANKS) return fail(ncclInvalidArgument, "bad rank, or over 64 ranks");
  if (strncmp(id.internal, PREFIX, strlen(PREFIX)) || id.internal[UNIQUE_ID_BYTES - 1])
    return fail(ncclInvalidArgument, "the ID did not come from ncclGetUniqueId");
  if (standinCurrentGPU() < 0) return fail(ncclUnhandledCudaError, "the thread has no current device");

  size_t bytes = sizeof(segment) + 2 * size * size * sizeof(mailbox);
  int fd = shm_open(id.internal, O_CREAT | O_RDWR, 0600);
  segment *shared = fd < 0 || ftruncate(fd, bytes)
      ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (fd >= 0) close(fd);
  if (shared == MAP_FAILED) return fail(ncclSystemError, "cannot map shared memory");

  ncclComm_t c = *out = calloc(1, sizeof *c);
  c->size = size, c->rank = rank, c->gpu = standinCurrentGPU(), c->thread = thisThread();
  c->shared = shared, c->sharedSize = bytes;
  c->blocking = setting("NCCL_COMM_BLOCKING", !config || config->blocking);
  c->splitShare = setting("NCCL_COMM_SPLIT_SHARE_RESOURCES",
      config && config->size >= CONFIG_SIZE && config->splitShare == 1);
  c->version = version();
  c->aborted = calloc(1, sizeof *c->aborted);
  c->aborted->references = 1;
  c->seesAborts = setting("LOCKSTEP_STANDIN_REMOTE_ERRORS", 0);
  memcpy(c->name, id.internal, sizeof c->name);
  const char *host = getenv("NCCL_HOSTID");
  snprintf(shared->ranks[rank].host, sizeof shared->ranks[rank].host, "%s", host ? host : "");
  shared->ranks[rank].gpu = c->gpu;
  shared->joined++;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
  ncclResult_t code = join(out, size, id, rank, config);
  return code ? code : pending(*out);
}

ncclResult_t ncclCommSplit(ncclComm_t c, int color, int key, ncclComm_t *out, ncclConfig_t *config) {
  ncclResult_t code = usable(c);
  if (code) return code;
  if (color || key != c->rank || !config) return fail(ncclInvalidArgument, "the stand-in only copies a communicator");
  ncclUniqueId id = {0};
  snprintf(id.internal, sizeof id.internal, "%.100s-%d", c->name, c->splits++);
  if ((code = join(&c->child, c->size, id, c->rank, config))) return code;
  if (c->splitShare) {
    free(c->child->aborted);
    (c->child->aborted = c->aborted)->references++;
  }
  *(c->childOut = out) = NULL;
  return pending(c) % ncclInProgress; // as the real one, which says nothing of being in progress
}

ncclResult_t usable(ncclComm_t c) {
  if (!c) return fail(ncclInvalidArgument, "no communicator");
  if (c->error) return c->error;
  // Some versions leave a non-blocking call's state with its thread, and have the
  // communicator's next call wipe it, whatever that thread is doing by then.
  if (!c->blocking && c->thread != thisThread()) return fail(ncclInvalidUsage, "another thread made the communicator");
  if (c->state != READY || c->call || c->child)
    return fail(ncclInvalidArgument, "the communicator's last call is still in progress");
  return finishLastCall(c);
}

ncclResult_t ncclCommCount(const ncclComm_t c, int *size) {
  if (!c || c->call) return usable(c);
  *size = c->size;
  return finishLastCall(c);
}

ncclResult_t ncclCommFinalize(ncclComm_t c) {
  ncclResult_t code = usable(c);
  if (code) return code;
  c->state = FINALIZING;
  return pending(c);
}

ncclResult_t ncclCommDestroy(ncclComm_t c) {
  standinDrain(c->gpu); // as freeing device memory does
  shm_unlink(c->name);
  munmap(c->shared, c->sharedSize);
  if (--c->aborted->references == 0) free(c->aborted);
  free(c);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t c) {
  if (c->inCall) {
    fputs("stand-in NCCL: a communicator was aborted, and so freed, during another thread's call\n", stderr);
    abort();
  }
  c->aborted->raised = c->shared->aborted = true;
  if (c->child) *c->childOut = c->child; // for the caller to abort too
  abortCall(c);
  ncclResult_t code = finishLastCall(c);
  if (!abortsWithGroup(c)) ncclCommDestroy(c);
  return code;
}
