// A CUDA driver without a GPU. Device memory is host memory, and a stream is a
// queue with a thread, so calls return before their work is done.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "standin.h"

static const size_t MEMORY = (size_t)16 << 30;

struct CUctx_st { int gpu; };
static struct CUctx_st contexts[MAX_GPUS];
static _Thread_local CUcontext current;

int standinCurrentGPU(void) { return current ? current->gpu : -1; }
#define NEED_CONTEXT if (!current) return CUDA_ERROR_INVALID_CONTEXT

// visible lists the GPUs by ordinal. Unlike the real driver it reads the
// environment each time, so that one test process can play several machines.
static int visible(int gpus[MAX_GPUS]) {
  int total = setting("LOCKSTEP_STANDIN_GPUS", 2), n = 0;
  if (total > MAX_GPUS) total = MAX_GPUS;
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  if (!list) for (; n < total; n++) gpus[n] = n;
  for (char *end; list && n < total; list = *end == ',' ? end + 1 : NULL) {
    long gpu = strtol(list, &end, 10);
    if (end == list || gpu < 0 || gpu >= total) break;
    gpus[n++] = gpu;
  }
  return n;
}

CUresult cuInit(unsigned flags) {
  int gpus[MAX_GPUS];
  return flags ? CUDA_ERROR_INVALID_VALUE : visible(gpus) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult code, const char **text) {
#define CASE(name, value) if (code == value) { *text = #name; return CUDA_SUCCESS; }
  CUDA_CONSTANTS(CASE)
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *n) {
  int gpus[MAX_GPUS];
  *n = visible(gpus);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  int gpus[MAX_GPUS];
  if (ordinal < 0 || ordinal >= visible(gpus)) return CUDA_ERROR_INVALID_DEVICE;
  *device = gpus[ordinal];
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  snprintf(name, size, "Stand-in GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *id, CUdevice device) {
  *id = (CUuuid){.bytes[15] = device};
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
  *bytes = MEMORY;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  *context = &contexts[device];
  (*context)->gpu = device;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) { return CUDA_SUCCESS; }

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}

// Streams.

typedef struct work {
  void (*run)(void *), *argument;
  struct work *next;
} work;

struct CUstream_st {
  int gpu;
  pthread_mutex_t mu;
  pthread_cond_t changed;
  work *first, *last;
  atomic_long pending;
  bool destroyed;
};

static atomic_long pendingOn[MAX_GPUS];

static void *serve(void *argument) {
  CUstream s = argument;
  for (;;) {
    pthread_mutex_lock(&s->mu);
    while (!s->first && !s->destroyed) pthread_cond_wait(&s->changed, &s->mu);
    work *w = s->first;
    s->first = NULL;
    pthread_mutex_unlock(&s->mu);
    if (!w) break;
    for (work *next; w; w = next) {
      w->run(w->argument);
      next = w->next;
      free(w);
      s->pending--;
      pendingOn[s->gpu]--;
    }
  }
  free(s);
  return NULL;
}

int standinStreamGPU(CUstream s) { return s ? s->gpu : -1; }

void standinDrain(int gpu) {
  while (pendingOn[gpu]) usleep(50);
}

void standinEnqueue(CUstream s, void (*run)(void *), void *argument) {
  work *w = malloc(sizeof *w);
  *w = (work){run, argument, NULL};
  s->pending++;
  pendingOn[s->gpu]++;
  pthread_mutex_lock(&s->mu);
  *(s->first ? &s->last->next : &s->first) = w;
  s->last = w;
  pthread_mutex_unlock(&s->mu);
  pthread_cond_signal(&s->changed); // only now, or the thread would wake to a held lock
}

static CUstream newStream(int gpu) {
  CUstream s = calloc(1, sizeof *s);
  s->gpu = gpu;
  pthread_mutex_init(&s->mu, NULL);
  pthread_cond_init(&s->changed, NULL);
  pthread_t thread;
  if (pthread_create(&thread, NULL, serve, s)) return free(s), NULL;
  pthread_detach(thread);
  return s;
}

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
  NEED_CONTEXT;
  return (*out = newStream(current->gpu)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUstream standinStream(CUstream s, int gpu) {
  static CUstream defaults[MAX_GPUS];
  static pthread_mutex_t mu = PTHREAD_MUTEX_INITIALIZER;
  if (s) return s;
  pthread_mutex_lock(&mu);
  s = defaults[gpu] ? defaults[gpu] : (defaults[gpu] = newStream(gpu));
  pthread_mutex_unlock(&mu);
  return s;
}

#define NEED_STREAM NEED_CONTEXT; s = standinStream(s, current->gpu)

CUresult cuStreamGetCtx(CUstream s, CUcontext *context) {
  NEED_STREAM;
  *context = &contexts[s->gpu];
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream s) {
  pthread_mutex_lock(&s->mu);
  s->destroyed = true;
  pthread_cond_signal(&s->changed);
  pthread_mutex_unlock(&s->mu);
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream s) {
  NEED_STREAM;
  return s->pending ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream s) {
  NEED_STREAM;
  while (s->pending) sched_yield();
  return CUDA_SUCCESS;
}

// Events. A mark is one recording, kept alive by all who refer to it.

typedef struct { atomic_int references; atomic_bool reached; } mark;
struct CUevent_st { int gpu; mark *latest; };

static void drop(mark *m) {
  if (m && --m->references == 0) free(m);
}

static void reach(void *argument) {
  ((mark *)argument)->reached = true;
  drop(argument);
}

static void await(void *argument) {
  while (!((mark *)argument)->reached) usleep(50);
  drop(argument);
}

CUresult cuEventCreate(CUevent *e, unsigned flags) {
  NEED_CONTEXT;
  *e = calloc(1, sizeof **e);
  (*e)->gpu = current->gpu;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent e) {
  drop(e->latest);
  free(e);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent e, CUstream s) {
  NEED_STREAM;
  if (!e || e->gpu != standinStreamGPU(s)) return CUDA_ERROR_INVALID_VALUE;
  drop(e->latest);
  e->latest = calloc(1, sizeof(mark));
  e->latest->references = 2;
  standinEnqueue(s, reach, e->latest);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent e) {
  if (!e) return CUDA_ERROR_INVALID_VALUE;
  return !e->latest || e->latest->reached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamWaitEvent(CUstream s, CUevent e, unsigned flags) {
  NEED_STREAM;
  if (!e) return CUDA_ERROR_INVALID_VALUE;
  if (e->latest) {
    e->latest->references++;
    standinEnqueue(s, await, e->latest);
  }
  return CUDA_SUCCESS;
}

// Memory. Allocations are kept sorted by address, so that every use is checked.

enum { PINNED = -1 };
typedef struct { char *start; size_t size; int gpu; } allocation;
static allocation *allocations;
static size_t allocated;
static pthread_mutex_t memoryMu = PTHREAD_MUTEX_INITIALIZER;

// after returns the index of the first allocation that starts above the address.
static size_t after(const char *address) {
  size_t lo = 0, hi = allocated;
  while (lo < hi) {
    size_t middle = (lo + hi) / 2;
    if (allocations[middle].start <= address) lo = middle + 1; else hi = middle;
  }
  return lo;
}

// holding returns the allocation that holds a range, or one with no start.
static allocation holding(const char *address, size_t size) {
  pthread_mutex_lock(&memoryMu);
  size_t i = after(address);
  allocation a = i ? allocations[i - 1] : (allocation){0};
  pthread_mutex_unlock(&memoryMu);
  return size <= a.size && (size_t)(address - a.start) <= a.size - size ? a : (allocation){0};
}

bool standinOwns(int gpu, const void *address, size_t size) {
  allocation a = holding(address, size);
  return a.start && a.gpu == gpu;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr p) {
  allocation a = holding((char *)(size_t)p, 1);
  int gpus[MAX_GPUS], ordinal = visible(gpus);
  while (--ordinal >= 0 && gpus[ordinal] != a.gpu) continue;
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL || !a.start || ordinal < 0) return CUDA_ERROR_INVALID_VALUE;
  *(int *)value = ordinal;
  return CUDA_SUCCESS;
}

static CUresult allocate(void **out, size_t size, int gpu) {
  if (!size) return CUDA_ERROR_INVALID_VALUE;
  char *start = *out = size > MEMORY ? NULL : malloc(size);
  if (!start) return CUDA_ERROR_OUT_OF_MEMORY;
  memset(start, 0xa5, size < 4096 ? size : 4096); // new device memory is not zero
  pthread_mutex_lock(&memoryMu);
  size_t i = after(start);
  allocations = realloc(allocations, (allocated + 1) * sizeof *allocations);
  memmove(allocations + i + 1, allocations + i, (allocated++ - i) * sizeof *allocations);
  allocations[i] = (allocation){start, size, gpu};
  pthread_mutex_unlock(&memoryMu);
  return CUDA_SUCCESS;
}

// Like the real one, a free waits for all the GPU's work.
static CUresult release(char *start, int gpu) {
  standinDrain(current->gpu);
  pthread_mutex_lock(&memoryMu);
  size_t i = after(start);
  bool found = i && allocations[i - 1].start == start && allocations[i - 1].gpu == gpu;
  if (found) {
    memmove(allocations + i - 1, allocations + i, (allocated-- - i) * sizeof *allocations);
    free(start);
  }
  pthread_mutex_unlock(&memoryMu);
  return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t size) {
  NEED_CONTEXT;
  void *start = NULL;
  CUresult code = allocate(&start, size, current->gpu);
  *out = (size_t)start;
  return code;
}

CUresult cuMemFree_v2(CUdeviceptr p) { NEED_CONTEXT; return release((char *)(size_t)p, current->gpu); }
CUresult cuMemAllocHost_v2(void **out, size_t size) { NEED_CONTEXT; return allocate(out, size, PINNED); }
CUresult cuMemFreeHost(void *p) { NEED_CONTEXT; return release(p, PINNED); }

typedef struct { void *to; const void *from; size_t size; int delay; } copy;

static void runCopy(void *argument) {
  copy *c = argument;
  if (c->delay) usleep(c->delay);
  memcpy(c->to, c->from, c->size);
  free(c);
}

static CUresult enqueueCopy(copy c, bool toDevice, bool fromDevice, CUstream s) {
  NEED_STREAM;
  if (!standinOwns(toDevice ? s->gpu : PINNED, c.to, c.size) ||
      !standinOwns(fromDevice ? s->gpu : PINNED, c.from, c.size))
    return CUDA_ERROR_INVALID_VALUE;
  if (toDevice != fromDevice && setting("LOCKSTEP_STANDIN_NO_HOST_COPIES", 0)) return CUDA_ERROR_INVALID_VALUE;
  c.delay = toDevice && fromDevice ? setting("LOCKSTEP_STANDIN_COPY_US", 0) : 0;
  standinEnqueue(s, runCopy, memcpy(malloc(sizeof c), &c, sizeof c));
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream s) {
  return enqueueCopy((copy){(void *)(size_t)to, from, size}, true, false, s);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream s) {
  return enqueueCopy((copy){to, (void *)(size_t)from, size}, false, true, s);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream s) {
  return enqueueCopy((copy){(void *)(size_t)to, (void *)(size_t)from, size}, true, true, s);
}
