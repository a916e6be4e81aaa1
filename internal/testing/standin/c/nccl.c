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

static ncclResult_t fail(ncclResult_t code, const char *why) {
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

static _Thread_local struct {
  int depth;
  ncclResult_t error;
  launch *launches;
  ncclComm_t aborted;
  unsigned long calls, unfinished; // by number; see finishLastCall
} group;

// release passes each launch of a deferred call on.
static void release(launch *l, void (*to)(launch *)) {
  for (launch *next; l; l = next) {
    next = l->next;
    l->ops[0].comm->deferred = NULL;
    to(l);
  }
}

static void start(launch *l) { standinEnqueue(l->stream, runLaunch, l); }

// Nothing in a call starts until all its transfers are connected.
static bool mayStart(launch *call) {
  bool all = true;
  for (launch *l = call; l; l = l->next) all &= connected(l);
  return all && call->polls-- == 0;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t c, ncclResult_t *state) {
  if (!c) return fail(ncclInvalidArgument, "no communicator");
  *state = ncclSuccess;
  if (c->error) {
    *state = c->error == ncclRemoteError ? fail(c->error, "a peer aborted") : c->error;
  } else if (c->state == JOINING) {
    *state = checkJoined(c);
  } else if (c->deferred && mayStart(c->deferred)) {
    release(c->deferred, start);
    if (c->joinsOnPoll) group.unfinished = 0;
  } else if (c->deferred || (c->state == FINALIZING && c->running)) {
    *state = ncclInProgress;
  }
  return ncclSuccess;
}

// pending ends a call whose work goes on in the background.
static ncclResult_t pending(ncclComm_t c) {
  ncclResult_t state = ncclInProgress;
  while (c->blocking && state == ncclInProgress) {
    usleep(50);
    ncclCommGetAsyncError(c, &state);
  }
  return state;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
  if (config && (config->magic != CONFIG_MAGIC || config->size < sizeof *config))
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
  c->joinsOnPoll = c->blocking || version() >= 22600;
  c->seesAborts = setting("LOCKSTEP_STANDIN_REMOTE_ERRORS", 0);
  memcpy(c->name, id.internal, sizeof c->name);
  const char *host = getenv("NCCL_HOSTID");
  snprintf(shared->ranks[rank].host, sizeof shared->ranks[rank].host, "%s", host ? host : "");
  shared->ranks[rank].gpu = c->gpu;
  shared->joined++;
  return pending(c);
}

// Before 2.26 a thread holds on to a call until one of its communicators is used
// again, and using any other first corrupts memory.
static ncclResult_t finishLastCall(ncclComm_t c) {
  if (group.unfinished && group.unfinished != c->lastCall)
    return fail(ncclInvalidUsage, "the thread's last call, on another communicator, is unfinished");
  group.unfinished = 0;
  return ncclSuccess;
}

static ncclResult_t usable(ncclComm_t c) {
  if (!c) return fail(ncclInvalidArgument, "no communicator");
  if (c->error) return c->error;
  // Some versions leave a non-blocking call's state with its thread, and have the
  // communicator's next call wipe it, whatever that thread is doing by then.
  if (!c->blocking && c->thread != thisThread()) return fail(ncclInvalidUsage, "another thread made the communicator");
  if (c->state != READY || c->deferred)
    return fail(ncclInvalidArgument, "the communicator's last call is still in progress");
  return finishLastCall(c);
}

ncclResult_t ncclCommCount(const ncclComm_t c, int *size) {
  if (!c || c->deferred) return usable(c);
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
  free(c);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t c) {
  static atomic_bool dropping; // a launch may be shared with a comm being aborted too
  while (atomic_exchange(&dropping, true)) usleep(50);
  release(c->deferred, freeLaunch);
  dropping = false;
  c->aborted = c->shared->aborted = true;
  ncclResult_t code = finishLastCall(c);
  if (group.depth && version() >= 22200) {
    c->nextAborted = group.aborted, group.aborted = c;
  } else {
    ncclCommDestroy(c);
  }
  return code;
}

// Groups.

ncclResult_t ncclGroupStart(void) {
  group.depth++;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
  if (!group.depth) return fail(ncclInvalidUsage, "this thread has no open group");
  if (--group.depth) return ncclSuccess;
  for (ncclComm_t c; (c = group.aborted); ncclCommDestroy(c)) group.aborted = c->nextAborted;
  launch *call = group.launches;
  ncclResult_t code = group.error;
  group.launches = NULL, group.error = ncclSuccess;
  if (code) release(call, freeLaunch);
  if (!call || code) return code;

  // Recent versions launch everything in the background. Here one poll sees that
  // through, but for launches 1, 2, 4, 8 and so on, which take several.
  ncclComm_t c = call->ops[0].comm;
  c->launches++;
  call->polls = c->launches & (c->launches - 1) ? 0 : 3;
  group.unfinished = ++group.calls;
  for (launch *l = call; l; l = l->next) l->ops[0].comm->deferred = call, l->ops[0].comm->lastCall = group.calls;
  return pending(c);
}

// launchOf returns the place, in the open group, of a communicator's launch.
static launch **launchOf(ncclComm_t c) {
  launch **l = &group.launches;
  while (*l && (*l)->ops[0].comm != c) l = &(*l)->next;
  return l;
}

static ncclResult_t check(operation *op, CUstream stream) {
  ncclComm_t c = op->comm;
  signature *s = &op->signature;
  ncclResult_t code = usable(c);
  if (code) return code;
  if (!typeSize(s->type) || s->op < 0 || s->op > ncclAvg) return fail(ncclInvalidArgument, "bad type or reduction");
  if (s->root < 0 || s->root >= c->size || op->to >= c->size || op->from >= c->size ||
      (s->kind == TRANSFER && op->to < 0 && op->from < 0))
    return fail(ncclInvalidArgument, "bad root or peer");
  if (standinStreamGPU(stream) != c->gpu)
    return fail(ncclUnhandledCudaError, "the stream is not on the communicator's GPU");
  launch *l = *launchOf(c);
  if (l && l->stream != stream)
    return fail(ncclInvalidUsage, "in a group the stand-in takes one stream for each communicator");

  size_t in = s->count * typeSize(s->type), out = in;
  if (s->kind == REDUCE_SCATTER) in *= c->size;
  if (s->kind == ALL_GATHER) out *= c->size;
  if (op->from >= 0 || (s->kind == BROADCAST && c->rank != s->root)) in = 0;
  if (op->to >= 0 || (s->kind == REDUCE && c->rank != s->root)) out = 0;
  if ((in && !standinOwns(c->gpu, op->in, in)) || (out && !standinOwns(c->gpu, op->out, out)))
    return fail(ncclInvalidArgument, "a buffer is not within an allocation on the communicator's GPU");
  return ncclSuccess;
}

static ncclResult_t submit(operation op, CUstream stream) {
  ncclGroupStart();
  ncclResult_t code = check(&op, stream);
  if (code) {
    group.error = code;
  } else {
    launch **place = launchOf(op.comm), *l = *place ? *place : (*place = calloc(1, sizeof *l));
    l->stream = stream;
    l->ops = realloc(l->ops, (l->count + 1) * sizeof op);
    l->ops[l->count++] = op;
    op.comm->running++;
  }
  ncclResult_t end = ncclGroupEnd();
  return code ? code : end;
}

#define COLLECTIVE(kind, op, root) submit((operation){c, {n, kind, type, op, root}, in, out, -1, -1}, s)

ncclResult_t ncclAllReduce(const void *in, void *out, size_t n, ncclDataType_t type, ncclRedOp_t op,
    ncclComm_t c, CUstream s) {
  return COLLECTIVE(ALL_REDUCE, op, 0);
}

ncclResult_t ncclReduceScatter(const void *in, void *out, size_t n, ncclDataType_t type, ncclRedOp_t op,
    ncclComm_t c, CUstream s) {
  return COLLECTIVE(REDUCE_SCATTER, op, 0);
}

ncclResult_t ncclReduce(const void *in, void *out, size_t n, ncclDataType_t type, ncclRedOp_t op,
    int root, ncclComm_t c, CUstream s) {
  return COLLECTIVE(REDUCE, op, root);
}

ncclResult_t ncclAllGather(const void *in, void *out, size_t n, ncclDataType_t type, ncclComm_t c, CUstream s) {
  return COLLECTIVE(ALL_GATHER, 0, 0);
}

ncclResult_t ncclBroadcast(const void *in, void *out, size_t n, ncclDataType_t type, int root,
    ncclComm_t c, CUstream s) {
  return COLLECTIVE(BROADCAST, 0, root);
}

ncclResult_t ncclSend(const void *in, size_t n, ncclDataType_t type, int peer, ncclComm_t c, CUstream s) {
  return submit((operation){c, {n, TRANSFER, type}, in, NULL, peer, -1}, s);
}

ncclResult_t ncclRecv(void *out, size_t n, ncclDataType_t type, int peer, ncclComm_t c, CUstream s) {
  return submit((operation){c, {n, TRANSFER, type}, NULL, out, -1, peer}, s);
}
