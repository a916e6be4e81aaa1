"""PyTorch's compiler, profilers and launcher, none of which can do here what it would on a cluster."""

from __future__ import annotations

import functools
import os
import warnings
from typing import Any

import torch

from .detours import CannotRehearse


def install() -> None:
    _install_compiler()
    _install_profilers()
    torch.multiprocessing.spawn = torch.multiprocessing.start_processes = _spawn


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _install_compiler() -> None:
    """A compiled module keeps its wrapper, since scripts reach through it and checkpoints hold its name."""

    @functools.wraps(torch.compile)
    def eagerly(model: Any = None, *, disable: bool = False, **options: Any) -> Any:
        if model is None:
            return functools.partial(eagerly, disable=disable)
        wraps = isinstance(model, torch.nn.Module) and not disable
        return torch._dynamo.OptimizedModule(model, _unchanged) if wraps else model

    torch.compile, torch.export.export = eagerly, _export
    warnings.filterwarnings("ignore", "flex_attention called without torch.compile")
    torch.compiler.set_stance("force_eager")
    # Dynamo's table of PyTorch's functions takes long to build, and does not allow for ours.
    torch._dynamo.trace_rules.get_torch_obj_rule_map = functools.cache(dict)
    torch._dynamo.reset = torch.compiler.cudagraph_mark_step_begin = _nothing
    # Inductor imports these from a PyTorch that says it is built for GPUs.
    torch._C._cuda_CUDAAllocator_AllocatorState, torch._C._set_cached_tensors_enabled = object, _nothing


def _unchanged(function: Any) -> Any:
    return function


def _export(*args: Any, **kwargs: Any) -> None:
    raise CannotRehearse("torch.export cannot trace a rehearsal's tensors")


def _install_profilers() -> None:
    """They see only the CPU."""
    profiler = torch.autograd.profiler
    start = profiler.profile.__init__

    @functools.wraps(start)
    def on_cpu(self: Any, *args: Any, **kwargs: Any) -> None:
        start(self, *args, **{**kwargs, "use_cpu": True})
        self.profiler_kind = profiler.ProfilerState.KINETO  # or each op would fail, slowly, to record a CUDA event

    profiler.profile.__init__ = on_cpu
    profiler.emit_nvtx.__enter__, profiler.emit_nvtx.__exit__ = _unchanged, _nothing


def _spawn(fn: Any, args: Any = (), nprocs: int = 1, join: bool = True, *more: Any, **options: Any) -> None:
    """A script that starts a process for each GPU already runs in one of them."""
    if nprocs != int(os.environ["LOCAL_WORLD_SIZE"]) or not join:
        raise CannotRehearse(
            f"the script starts {nprocs} processes of its own; if they are its ranks, "
            f"rehearse it with --ranks-per-node {nprocs} and a multiple of that for --ranks"
        )
    fn(int(os.environ["LOCAL_RANK"]), *args)
