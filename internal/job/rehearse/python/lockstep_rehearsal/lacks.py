"""Tells the errors that only a rehearsal raises from those that a cluster would raise too."""

from __future__ import annotations

import errno
import os
import re
import socket
import subprocess
import traceback
from collections.abc import Iterator

# What goes wrong only because there is no GPU.
_NEEDS_GPU = re.compile(
    r"with arguments from the '(CPU|Meta)' backend|not compiled with CUDA|not linked with support for cuda"
    r"|CUDA_HOME|lib(cuda|cublas|cudnn|nccl|nvidia|nvrtc|\w+_cuda)|undefined symbol: \w*cuda|NVML|nvcc|nvidia-smi"
    r"|(NVIDIA|CUDA) driver|active drivers|no CUDA-capable|no CUDA GPUs|CUDA is not available|Ninja is required"
    r"|(must|to) be (a |on )?(CUDA|GPU)|is_cuda\(\)|cpu tensor\?|dummy base class|ATen_cuda|not recognized: cuda"
    r"|Cannot access accelerator|backend for device type cuda|FakeProcessGroup|Backend fake does not"
    r"|(not implemented for '|Unsupported dtype )(Half|BFloat16|Float8|ComplexHalf)"
    r"|'torch\._C[\w.]*' has no attribute '\w*(cuda|nccl)|import name '\w*(cuda|nccl)\w*' from 'torch\._C",
    re.IGNORECASE,
)
GPU_LIBRARIES = {
    "apex", "bitsandbytes", "causal_conv1d", "cuda", "cupy", "deep_ep", "deep_gemm", "flash_attn",
    "flash_attn_interface", "flashinfer", "GPUtil", "liger_kernel", "mamba_ssm", "nvidia", "pycuda", "pynvml",
    "transformer_engine", "triton", "xformers",
}  # fmt: skip
# These are the system's words, and the errors of libraries that a rehearsal has told to stay offline.
_NO_NETWORK = re.compile(r"Network is unreachable|failure in name resolution|^\w*Offline|^LocalEntryNotFoundError")
_FETCHERS = {"aws", "az", "curl", "gcloud", "gsutil", "hdfs", "hf", "rclone", "s5cmd", "scp", "ssh", "wget"}

refused: set[str] = set()  # by the guard: "network", "writes", both or neither
server_hidden = False  # the script has tried to reach a server of this machine that is outside the guard


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an error, and then those that led to it."""
    for _ in range(16):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def of(error: BaseException) -> str:
    """Says what the script lacked that it would have had on a cluster, if anything."""
    return next(filter(None, map(_of_one, chain(error))), "")


def is_of_gpu_library(error: BaseException) -> bool:
    """Reports whether an error comes of a GPU library that is not installed."""
    return any(isinstance(e, ImportError) and package_of(e.name) in GPU_LIBRARIES for e in chain(error))


def _of_one(error: BaseException) -> str:
    packages = {package_of(f.f_globals.get("__name__")) for f, _ in traceback.walk_tb(error.__traceback__)}
    if packages & GPU_LIBRARIES:
        return "gpu"
    if isinstance(error, ModuleNotFoundError):  # a cluster may lack it too
        return ""
    in_stand_in = isinstance(error, AttributeError) and package_of(type(error.obj).__module__) == __package__
    if in_stand_in or _NEEDS_GPU.search(str(error)):
        return "gpu"
    if "network" in refused and _needs_network(error):
        return "network"
    unwritable = getattr(error, "errno", None) in (errno.EROFS, errno.EOVERFLOW, errno.EXDEV)
    return "writes" if "writes" in refused and (unwritable or "Read-only file system" in str(error)) else ""


def _needs_network(error: BaseException) -> bool:
    if isinstance(error, subprocess.CalledProcessError):
        words = error.cmd if isinstance(error.cmd, (list, tuple)) else str(error.cmd).split()
        return any(os.path.basename(str(word)) in _FETCHERS for word in words[:1])
    if isinstance(error, ConnectionRefusedError):
        return server_hidden
    return isinstance(error, socket.gaierror) or bool(_NO_NETWORK.search(f"{type(error).__name__}: {error}"))
