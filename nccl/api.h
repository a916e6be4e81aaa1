// The part of NCCL and of the CUDA driver that this package calls, declared here
// so that it builds without their headers. The bindings, the stand-in libraries
// and the check against the real headers are all expanded from these lists.
#ifndef LOCKSTEP_NCCL_API_H
#define LOCKSTEP_NCCL_API_H

#include <limits.h>
#include <stddef.h>

#define NCCL_CONSTANTS(X)                                                                         \
  X(ncclSuccess, 0) X(ncclUnhandledCudaError, 1) X(ncclSystemError, 2) X(ncclInternalError, 3)    \
  X(ncclInvalidArgument, 4) X(ncclInvalidUsage, 5) X(ncclRemoteError, 6) X(ncclInProgress, 7)     \
  X(ncclSum, 0) X(ncclProd, 1) X(ncclMax, 2) X(ncclMin, 3) X(ncclAvg, 4)                          \
  X(ncclInt8, 0) X(ncclUint8, 1) X(ncclInt32, 2) X(ncclUint32, 3) X(ncclInt64, 4)                 \
  X(ncclUint64, 5) X(ncclFloat16, 6) X(ncclFloat32, 7) X(ncclFloat64, 8) X(ncclBfloat16, 9)

#define CUDA_CONSTANTS(X)                                                                         \
  X(CUDA_SUCCESS, 0) X(CUDA_ERROR_INVALID_VALUE, 1) X(CUDA_ERROR_OUT_OF_MEMORY, 2)                \
  X(CUDA_ERROR_NO_DEVICE, 100) X(CUDA_ERROR_INVALID_DEVICE, 101)                                  \
  X(CUDA_ERROR_INVALID_CONTEXT, 201) X(CUDA_ERROR_NOT_READY, 600)                                 \
  X(CU_STREAM_NON_BLOCKING, 1) X(CU_EVENT_DISABLE_TIMING, 2)                                  \
  X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)

// ncclConfig_t as NCCL 2.18 had it. Any version copies only the first `size` bytes, or
// as many as it knows, and takes defaults for the rest. The size leaves out the
// padding at the end, where later versions have a field.
typedef struct {
  size_t size;
  unsigned magic, version;
  int blocking, cgaClusterSize, minCTAs, maxCTAs;
  const char *netName;
  int splitShare;
} configPrefix;
#define CONFIG_SIZE (offsetof(configPrefix, splitShare) + sizeof(int))
#define CONFIG_MAGIC 0xcafebeef
#define CONFIG_VERSION 21800
#define CONFIG_UNSET INT_MIN
#define CONFIG(blocking, splitShare) \
  {CONFIG_SIZE, CONFIG_MAGIC, CONFIG_VERSION, blocking, CONFIG_UNSET, CONFIG_UNSET, CONFIG_UNSET, NULL, splitShare}
#define UNIQUE_ID_BYTES 128

#ifndef LOCKSTEP_REAL_HEADERS
#define ENUMERATOR(name, value) name = value,
enum { NCCL_CONSTANTS(ENUMERATOR) CUDA_CONSTANTS(ENUMERATOR) };

typedef int ncclResult_t, ncclDataType_t, ncclRedOp_t, CUresult, CUdevice, CUpointer_attribute;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct ncclComm *ncclComm_t;
typedef struct { char bytes[16]; } CUuuid;
typedef struct { char internal[UNIQUE_ID_BYTES]; } ncclUniqueId;
typedef configPrefix ncclConfig_t;
#endif

// X(result, name, parameters)
#define NCCL_FUNCTIONS(X)                                                                         \
  X(ncclResult_t, ncclGetVersion, (int *))                                                        \
  X(const char *, ncclGetErrorString, (ncclResult_t))                                             \
  X(const char *, ncclGetLastError, (ncclComm_t))                                                 \
  X(ncclResult_t, ncclGetUniqueId, (ncclUniqueId *))                                              \
  X(ncclResult_t, ncclCommInitRankConfig, (ncclComm_t *, int, ncclUniqueId, int, ncclConfig_t *)) \
  X(ncclResult_t, ncclCommGetAsyncError, (ncclComm_t, ncclResult_t *))                            \
  X(ncclResult_t, ncclCommCount, (const ncclComm_t, int *))                                       \
  X(ncclResult_t, ncclCommFinalize, (ncclComm_t))                                                 \
  X(ncclResult_t, ncclCommDestroy, (ncclComm_t))                                                  \
  X(ncclResult_t, ncclCommAbort, (ncclComm_t))                                                    \
  X(ncclResult_t, ncclGroupStart, (void))                                                         \
  X(ncclResult_t, ncclGroupEnd, (void))                                                           \
  X(ncclResult_t, ncclAllReduce,                                                                  \
    (const void *, void *, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, CUstream))            \
  X(ncclResult_t, ncclReduceScatter,                                                              \
    (const void *, void *, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, CUstream))            \
  X(ncclResult_t, ncclReduce,                                                                     \
    (const void *, void *, size_t, ncclDataType_t, ncclRedOp_t, int, ncclComm_t, CUstream))       \
  X(ncclResult_t, ncclAllGather,                                                                  \
    (const void *, void *, size_t, ncclDataType_t, ncclComm_t, CUstream))                         \
  X(ncclResult_t, ncclBroadcast,                                                                  \
    (const void *, void *, size_t, ncclDataType_t, int, ncclComm_t, CUstream))                    \
  X(ncclResult_t, ncclSend, (const void *, size_t, ncclDataType_t, int, ncclComm_t, CUstream))    \
  X(ncclResult_t, ncclRecv, (void *, size_t, ncclDataType_t, int, ncclComm_t, CUstream))

// Those that came after NCCL 2.14.
#define NCCL_LATER_FUNCTIONS(X) X(ncclResult_t, ncclCommSplit, (ncclComm_t, int, int, ncclComm_t *, ncclConfig_t *))

// X(name, suffix, parameters); all return CUresult. The driver also exports the
// names without their suffixes, with older parameters, so the wrong one would load.
#define CUDA_FUNCTIONS(X)                                                                         \
  X(cuInit, , (unsigned))                                                                         \
  X(cuGetErrorString, , (CUresult, const char **))                                                \
  X(cuDeviceGetCount, , (int *))                                                                  \
  X(cuDeviceGet, , (CUdevice *, int))                                                             \
  X(cuDeviceGetName, , (char *, int, CUdevice))                                                   \
  X(cuDeviceGetUuid, _v2, (CUuuid *, CUdevice))                                                   \
  X(cuDeviceTotalMem, _v2, (size_t *, CUdevice))                                                  \
  X(cuDevicePrimaryCtxRetain, , (CUcontext *, CUdevice))                                          \
  X(cuDevicePrimaryCtxRelease, _v2, (CUdevice))                                                   \
  X(cuCtxSetCurrent, , (CUcontext))                                                               \
  X(cuMemAlloc, _v2, (CUdeviceptr *, size_t))                                                     \
  X(cuMemFree, _v2, (CUdeviceptr))                                                                \
  X(cuMemAllocHost, _v2, (void **, size_t))                                                       \
  X(cuMemFreeHost, , (void *))                                                                    \
  X(cuMemcpyHtoDAsync, _v2, (CUdeviceptr, const void *, size_t, CUstream))                        \
  X(cuMemcpyDtoHAsync, _v2, (void *, CUdeviceptr, size_t, CUstream))                              \
  X(cuMemcpyDtoDAsync, _v2, (CUdeviceptr, CUdeviceptr, size_t, CUstream))                         \
  X(cuPointerGetAttribute, , (void *, CUpointer_attribute, CUdeviceptr))                          \
  X(cuStreamGetCtx, , (CUstream, CUcontext *))                                                    \
  X(cuStreamCreate, , (CUstream *, unsigned))                                                     \
  X(cuStreamDestroy, _v2, (CUstream))                                                             \
  X(cuStreamQuery, , (CUstream))                                                                  \
  X(cuStreamWaitEvent, , (CUstream, CUevent, unsigned))                                           \
  X(cuEventCreate, , (CUevent *, unsigned))                                                       \
  X(cuEventDestroy, _v2, (CUevent))                                                               \
  X(cuEventRecord, , (CUevent, CUstream))                                                         \
  X(cuEventQuery, , (CUevent))

#endif
