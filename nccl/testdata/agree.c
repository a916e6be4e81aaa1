// Compiles only if api.h agrees with the real headers, and checks when run what
// the compiler cannot.
#include <cuda.h>
#include <nccl.h>
#include <stdio.h>
#include <string.h>

#define LOCKSTEP_REAL_HEADERS
#include "api.h"

#define SAME(name, type) _Static_assert(__builtin_types_compatible_p(__typeof__(&name), type), #name);
#define NCCL_SIGNATURE(result, name, parameters) SAME(name, result(*) parameters)
#define CUDA_SIGNATURE(name, suffix, parameters) SAME(name##suffix, CUresult(*) parameters)
#define CONSTANT(name, value) _Static_assert(name == value, #name);
NCCL_FUNCTIONS(NCCL_SIGNATURE)
NCCL_LATER_FUNCTIONS(NCCL_SIGNATURE)
CUDA_FUNCTIONS(CUDA_SIGNATURE)
NCCL_CONSTANTS(CONSTANT)
CUDA_CONSTANTS(CONSTANT)

#define SIZE(type, ours) _Static_assert(sizeof(type) == sizeof(ours), #type);
SIZE(ncclResult_t, int) SIZE(ncclDataType_t, int) SIZE(ncclRedOp_t, int) SIZE(CUresult, int) SIZE(CUdevice, int)
SIZE(CUpointer_attribute, int)
SIZE(CUdeviceptr, unsigned long long) SIZE(CUuuid, char[16]) SIZE(ncclUniqueId, char[UNIQUE_ID_BYTES])
SIZE(ncclComm_t, void *) SIZE(CUcontext, void *) SIZE(CUstream, void *) SIZE(CUevent, void *)

#define FIELD(name)                                                                     \
  _Static_assert(offsetof(ncclConfig_t, name) == offsetof(configPrefix, name), #name);  \
  SIZE(((ncclConfig_t *)0)->name, ((configPrefix *)0)->name)
FIELD(size) FIELD(magic) FIELD(version) FIELD(blocking)
FIELD(cgaClusterSize) FIELD(minCTAs) FIELD(maxCTAs) FIELD(netName) FIELD(splitShare)
_Static_assert(CONFIG_UNSET == NCCL_CONFIG_UNDEF_INT, "CONFIG_UNSET");

#define QUOTE(name) #name
#define EXPANDED(name) QUOTE(name)

int main(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  int wrong = config.magic != CONFIG_MAGIC || CONFIG_VERSION != NCCL_VERSION(2, 18, 0);
  if (wrong) puts("the config's magic or version differs");
  // cuda.h maps each name to the version that a program should call. It has no such
  // line for cuDeviceGetUuid before CUDA 13.
#define CURRENT(name, suffix, parameters)                                                        \
  if (strcmp(EXPANDED(name), #name #suffix) && (CUDA_VERSION >= 13000 || strcmp(#name, "cuDeviceGetUuid"))) \
    wrong = printf("%s is bound, and the header wants %s\n", #name #suffix, EXPANDED(name));
  CUDA_FUNCTIONS(CURRENT)
  if (!wrong) printf("%d", NCCL_VERSION_CODE);
  return wrong != 0;
}
