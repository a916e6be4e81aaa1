// As much of NVML as it takes to describe the stand-in driver's GPUs: each pair
// (0 and 1, 2 and 3, ...) shares two NVLinks, and all share a host bridge.
#include <stdint.h>
#include <stdio.h>

#include "standin.h"

enum { OK = 0, INVALID_ARGUMENT = 2, HOST_BRIDGE = 30 };
typedef uintptr_t device; // the index, plus one
typedef struct { char legacy[16]; unsigned domain, bus, device, ids[2]; char name[32]; } pci;
typedef struct { unsigned long long total, free, used; } memory;

static unsigned count(void) { return setting("LOCKSTEP_STANDIN_GPUS", 2); }
static device partner(device d) { return ((d - 1) ^ 1) + 1; }

int nvmlInit_v2(void) { return OK; }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return code ? "stand-in error" : "success"; }
int nvmlDeviceGetCount_v2(unsigned *n) { return *n = count(), OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, device *d) { return *d = i + 1, i < count() ? OK : INVALID_ARGUMENT; }
int nvmlDeviceGetName(device d, char *name, unsigned size) { return snprintf(name, size, "Stand-in GPU"), OK; }
int nvmlDeviceGetMemoryInfo(device d, memory *m) { return *m = (memory){16ull << 30, 16ull << 30, 0}, OK; }
int nvmlDeviceGetPciInfo_v3(device d, pci *p) { return *p = (pci){.bus = d}, OK; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(device d, unsigned link, pci *p) {
  return nvmlDeviceGetPciInfo_v3(partner(d), p);
}
int nvmlDeviceGetNvLinkState(device d, unsigned link, int *on) { return *on = link < 2 && partner(d) <= count(), OK; }
int nvmlDeviceGetTopologyCommonAncestor(device a, device b, int *level) { return *level = HOST_BRIDGE, OK; }

int nvmlDeviceGetUUID(device d, char *id, unsigned size) {
  return snprintf(id, size, "GPU-00000000-0000-0000-0000-%012x", (unsigned)(d - 1)), OK;
}
