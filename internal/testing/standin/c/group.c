// The stand-in NCCL's ops and group calls. As in the real one, a blocking communicator
// launches on the caller's thread, and a non-blocking one starts a thread for each call.
#include <pthread.h>
#include <unistd.h>

#include "comm.h"

static _Thread_local struct {
  int depth;
  ncclResult_t error;
  launch *launches;
  ncclComm_t aborted;
  unsigned long calls, unfinished; // by number; see finishLastCall
} group;

struct groupCall {
  launch *launches;
  ncclResult_t result;
  pthread_t thread;
  atomic_int references; // by its communicators
  atomic_bool aborted, done, joined;
};

static ncclComm_t commOf(launch *l) { return l->ops[0].comm; }

static void forEach(launch *l, void (*f)(launch *)) {
  for (launch *next; l; l = next) {
    next = l->next;
    f(l);
  }
}

static void start(launch *l) { standinEnqueue(l->stream, runLaunch, l); }

// connectAll waits for the peers of all the call's first transfers. Each communicator
// watches its own flag. The call's is watched too, but from 2.28.3 only if several connect.
static ncclResult_t connectAll(groupCall *call) {
  for (int most = 0;; usleep(50)) {
    int waiting = 0;
    bool stop = false;
    for (launch *l = call->launches; l; l = l->next)
      if (!connected(l)) waiting++, stop |= commOf(l)->aborted->raised;
    if (!waiting) return ncclSuccess;
    if (waiting > most) most = waiting;
    if (stop || (call->aborted && (most > 1 || commOf(call->launches)->version < 22803)))
      return fail(ncclInternalError, "aborted while connecting");
  }
}

static void leaveCall(launch *l) { commOf(l)->inCall = false; }

static void *launchAll(void *argument) {
  groupCall *call = argument;
  call->result = connectAll(call);
  forEach(call->launches, leaveCall);
  forEach(call->launches, call->result ? freeLaunch : start);
  call->done = true;
  return NULL;
}

static void endCall(ncclComm_t c) {
  groupCall *call = c->call;
  while (!call->done) usleep(50);
  if (!atomic_exchange(&call->joined, true)) pthread_join(call->thread, NULL);
  if (call->result) c->error = call->result;
  if (--call->references == 0) free(call);
  c->call = NULL;
}

bool callInProgress(ncclComm_t c) {
  if (c->call && c->call->done) endCall(c);
  return c->call;
}

void abortCall(ncclComm_t c) {
  if (!c->call) return;
  c->call->aborted = true;
  endCall(c);
}

// Before 2.26 a thread holds on to a call until one of its communicators is used
// again, and using any other first corrupts memory.
ncclResult_t finishLastCall(ncclComm_t c) {
  if (group.unfinished && group.unfinished != c->lastCall)
    return fail(ncclInvalidUsage, "the thread's last call, on another communicator, is unfinished");
  group.unfinished = 0;
  return ncclSuccess;
}

// abortsWithGroup leaves the freeing to the end of the open group, where the version can.
bool abortsWithGroup(ncclComm_t c) {
  if (!group.depth || c->version < 22200) return false;
  c->nextAborted = group.aborted, group.aborted = c;
  return true;
}

static ncclResult_t launchInBackground(launch *launches) {
  groupCall *call = calloc(1, sizeof *call);
  call->launches = launches;
  if (commOf(launches)->version < 22600) group.unfinished = ++group.calls;
  for (launch *l = launches; l; l = l->next)
    commOf(l)->call = call, commOf(l)->lastCall = group.calls, call->references++;
  if (pthread_create(&call->thread, NULL, launchAll, call)) abort();
  return ncclInProgress;
}

ncclResult_t ncclGroupStart(void) {
  group.depth++;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
  if (!group.depth) return fail(ncclInvalidUsage, "this thread has no open group");
  if (--group.depth) return ncclSuccess;
  for (ncclComm_t c; (c = group.aborted); ncclCommDestroy(c)) group.aborted = c->nextAborted;
  groupCall call = {group.launches, group.error};
  group.launches = NULL, group.error = ncclSuccess;
  if (call.result) forEach(call.launches, freeLaunch);
  if (!call.launches || call.result) return call.result;
  if (!commOf(call.launches)->blocking) return launchInBackground(call.launches);
  for (launch *l = call.launches; l; l = l->next) commOf(l)->inCall = true;
  launchAll(&call);
  return call.result;
}

// launchOf returns the place, in the open group, of a communicator's launch.
static launch **launchOf(ncclComm_t c) {
  launch **l = &group.launches;
  while (*l && commOf(*l) != c) l = &(*l)->next;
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
  if (!c->blocking && setting("LOCKSTEP_STANDIN_NO_LAUNCH_THREADS", 0))
    return fail(ncclInvalidUsage, "the launch would start a thread");
  if (group.launches && commOf(group.launches)->blocking != c->blocking)
    return fail(ncclInvalidArgument, "a group mixes blocking and non-blocking communicators");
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
  if (op.comm) stream = standinStream(stream, op.comm->gpu);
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
