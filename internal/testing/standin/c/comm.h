// What the parts of the stand-in NCCL share: nccl.c makes and ends communicators,
// group.c takes the ops and launches them, and transport.c moves the data.
#ifndef STANDIN_COMM_H
#define STANDIN_COMM_H

#include <stdatomic.h>
#include <sys/types.h>

#include "standin.h"

enum { MAX_RANKS = 64, CHUNK = 32 << 10 };
enum { ALL_REDUCE, REDUCE_SCATTER, REDUCE, ALL_GATHER, BROADCAST, TRANSFER };

// A signature is what two ranks must agree on. It has no padding.
typedef struct { size_t count; int kind, type, op, root; } signature;

// A mailbox carries one chunk at a time from one rank to another. The sender is
// done only when its last chunk has been taken, so nothing is ever buffered.
typedef struct {
  atomic_bool full, senderCame, receiverCame;
  signature signature;
  char data[CHUNK];
} mailbox;

// A segment is a communicator's shared memory. Its pages exist once touched.
typedef struct {
  atomic_int joined;
  atomic_bool aborted;
  struct { int gpu; char host[64]; } ranks[MAX_RANKS];
  mailbox boxes[]; // by sender, receiver, and collective or transfer
} segment;

typedef struct launch launch;

typedef struct groupCall groupCall;

// A flag tells a communicator's work to stop. One that is split with splitShare has its parent's.
typedef struct { atomic_bool raised; atomic_int references; } abortFlag;

struct ncclComm {
  int size, rank, gpu, version, splits;
  bool blocking, splitShare, exclusive, seesAborts;
  char name[UNIQUE_ID_BYTES];
  segment *shared;
  size_t sharedSize;

  enum { JOINING, READY, FINALIZING } state;
  ncclComm_t child, *childOut; // of a split that is in progress
  pid_t thread;                // that made it
  groupCall *call;             // a non-blocking one, until a poll has seen it end
  unsigned long lastCall;      // its number on that thread
  ncclComm_t nextAborted;      // in the same group call
  atomic_int error, running;
  atomic_bool inCall; // a blocking one
  abortFlag *aborted;
};

// From nccl.c. fail also sets the last error.
ncclResult_t fail(ncclResult_t code, const char *why);
ncclResult_t usable(ncclComm_t);

// From group.c.
bool callInProgress(ncclComm_t);
void abortCall(ncclComm_t);
ncclResult_t finishLastCall(ncclComm_t);
bool abortsWithGroup(ncclComm_t);

// How far one direction of an op has got with one peer.
typedef struct { size_t at; bool posted, done; } cursor;

typedef struct {
  ncclComm_t comm;
  signature signature;
  const char *in;
  char *out;
  int to, from; // a transfer's peer, or -1

  bool done;
  cursor *sends, *receives; // a collective's, by peer
  cursor one;               // a transfer's
  char *blocks;             // what each peer sent
} operation;

// A launch is the ops of one group call on one communicator: a kernel.
struct launch {
  launch *next; // of the same call
  CUstream stream;
  size_t count;
  operation *ops;
};

// connected shows the launch's transfers to their peers, and reports whether each
// peer has made its side of such a transfer, now or earlier.
bool connected(launch *);

// runLaunch is the kernel: it holds its stream until every op is done or
// aborted, and then frees the launch.
void runLaunch(void *);
void freeLaunch(launch *);

#endif
