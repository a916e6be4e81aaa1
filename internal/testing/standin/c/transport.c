// The stand-in NCCL's data path. Ops pair by position alone. Two that differ in
// signature wait for ever; two that agree exchange data, meant for each other or not.
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "comm.h"

static mailbox *box(operation *op, int from, int to) {
  ncclComm_t c = op->comm;
  return &c->shared->boxes[(from * c->size + to) * 2 + (op->signature.kind == TRANSFER)];
}

bool connected(launch *l) {
  bool all = true;
  for (operation *op = l->ops; op < l->ops + l->count; op++) {
    if (op->signature.kind != TRANSFER) continue;
    int rank = op->comm->rank;
    mailbox *m = op->to >= 0 ? box(op, rank, op->to) : box(op, op->from, rank);
    *(op->to >= 0 ? &m->senderCame : &m->receiverCame) = true;
    all &= op->to == rank || op->from == rank || (m->senderCame && m->receiverCame);
  }
  return all;
}

static size_t chunk(size_t size, cursor *c) { return size - c->at < CHUNK ? size - c->at : CHUNK; }

// push and pull report whether they got any further.

static bool push(operation *op, int peer, cursor *c, const char *data, size_t size) {
  mailbox *m = box(op, op->comm->rank, peer);
  if (c->done || m->full) return false;
  if (c->posted && c->at == size) return c->done = true;
  size_t n = chunk(size, c);
  if (n) memcpy(m->data, data + c->at, n);
  m->signature = op->signature;
  c->at += n;
  return c->posted = m->full = true;
}

static bool pull(operation *op, int peer, cursor *c, char *data, size_t size) {
  mailbox *m = box(op, peer, op->comm->rank);
  if (c->done || !m->full || memcmp(&m->signature, &op->signature, sizeof(signature))) return false;
  size_t n = chunk(size, c);
  if (n) memcpy(data + c->at, m->data, n);
  c->at += n;
  c->done = c->at == size;
  m->full = false;
  return true;
}

// A collective sends to every peer, if only nothing, so all its ranks must meet.
static size_t payload(signature *s, int from, int to) {
  bool empty = (s->kind == BROADCAST && from != s->root) || (s->kind == REDUCE && to != s->root);
  return empty ? 0 : s->count * typeSize(s->type);
}

static void conclude(operation *op, size_t block) {
  signature *s = &op->signature;
  int n = op->comm->size;
  if (!block || (s->kind == REDUCE && op->comm->rank != s->root)) return;
  if (s->kind == ALL_GATHER) {
    memcpy(op->out, op->blocks, n * block);
  } else if (s->kind == BROADCAST) {
    memcpy(op->out, op->blocks + s->root * block, block);
  } else {
    memcpy(op->out, op->blocks, block);
    for (int peer = 1; peer < n; peer++) combine(op->out, op->blocks + peer * block, s->count, s->type, s->op);
    if (s->op == ncclAvg) divide(op->out, s->count, s->type, n);
  }
}

static bool step(operation *op) {
  signature *s = &op->signature;
  size_t block = s->count * typeSize(s->type);
  if (s->kind == TRANSFER) {
    bool moved = op->to >= 0 ? push(op, op->to, &op->one, op->in, block) : pull(op, op->from, &op->one, op->out, block);
    op->done = op->one.done;
    return moved;
  }
  int n = op->comm->size, rank = op->comm->rank;
  if (!op->sends) {
    op->sends = calloc(2 * n, sizeof(cursor));
    op->receives = op->sends + n;
    op->blocks = malloc(n * block + 1);
  }
  bool moved = false, done = true;
  for (int peer = 0; peer < n; peer++) {
    const char *in = s->kind == REDUCE_SCATTER ? op->in + peer * block : op->in;
    moved |= push(op, peer, &op->sends[peer], in, payload(s, rank, peer));
    moved |= pull(op, peer, &op->receives[peer], op->blocks + peer * block, payload(s, peer, rank));
    done &= op->sends[peer].done && op->receives[peer].done;
  }
  if (done) conclude(op, block);
  op->done = done;
  return moved;
}

// blocked reports whether an earlier op of the launch still holds the channel.
static bool blocked(launch *l, operation *op) {
  for (operation *earlier = l->ops; earlier < op; earlier++)
    if (!earlier->done && earlier->to == op->to && earlier->from == op->from) return true;
  return false;
}

static void rest(int idle) {
  if (idle < 64) sched_yield(); else usleep(idle < 1000 ? 20 : 500);
}

void freeLaunch(launch *l) {
  for (size_t i = 0; i < l->count; i++) {
    free(l->ops[i].sends);
    free(l->ops[i].blocks);
    l->ops[i].comm->running--;
  }
  free(l->ops);
  free(l);
}

// A GPU runs one launch at a time, as a real one does when it is short of resources.
static atomic_bool busy[MAX_GPUS];

void runLaunch(void *argument) {
  launch *l = argument;
  ncclComm_t c = l->ops[0].comm;
  bool holding = false;
  size_t left = l->count;
  for (int idle = 0; left && !c->aborted->raised;) {
    bool moved = false;
    if (c->exclusive && !holding) holding = !atomic_exchange(&busy[c->gpu], true);
    for (operation *op = l->ops; (holding || !c->exclusive) && op < l->ops + l->count; op++) {
      if (op->done || blocked(l, op)) continue;
      bool lost = op->comm->seesAborts && op->comm->shared->aborted;
      if (step(op)) moved = true; else if (lost) op->comm->error = ncclRemoteError;
      left -= op->done;
    }
    if (moved) idle = 0; else rest(idle += idle < 1000);
  }
  if (holding) busy[c->gpu] = false;
  freeLaunch(l);
}
