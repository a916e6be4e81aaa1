"""Ways to communicate that pass the hooks by. The report names those that the job uses."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..recorder import Recorder

# Programs import these only to communicate.
_MODULES = {
    "direct NCCL calls": (
        "cupy.cuda.nccl", "nccl", "vllm.distributed.device_communicators.pynccl", "torchcomms._comms_nccl",
        "sglang.srt.distributed.device_communicators.pynccl",
    ),
    "DeepEP's calls": ("deep_ep",),
    "NVSHMEM's calls": ("nvshmem",),
    "Horovod's calls": ("horovod",),
    "mpi4py's calls": ("mpi4py.MPI",),
}  # fmt: skip

# PyTorch imports these by itself, so only a call shows that they are used.
_FUNCTIONS = {
    "torch.cuda.graphs": ("replays of CUDA graphs", "CUDAGraph", ("replay",)),
    "torch.cuda.nccl": ("direct NCCL calls", "", ("all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter")),
    "torch.distributed._symmetric_memory": ("calls on symmetric memory", "", ("rendezvous", "get_symm_mem_workspace")),
}


def look(recorder: Recorder) -> None:
    for what, modules in _MODULES.items():
        if any(name in sys.modules for name in modules):
            recorder.note("unseen", what)
    for what in list(_used):
        recorder.note("unseen", what)
    watch_functions()


_used: set[str] = set()
_watched: set[str] = set()


def watch_functions() -> None:
    for module, (what, owner, names) in _FUNCTIONS.items():
        holder = getattr(sys.modules.get(module), owner, None) if owner else sys.modules.get(module)
        if module not in _watched and all(hasattr(holder, name) for name in names):
            _watched.add(module)
            for name in names:
                setattr(holder, name, _noting(what, getattr(holder, name)))


def _noting(what: str, function: Any) -> Any:
    @functools.wraps(function)
    def noting(*args: Any, **kwargs: Any) -> Any:
        _used.add(what)
        return function(*args, **kwargs)

    return noting
