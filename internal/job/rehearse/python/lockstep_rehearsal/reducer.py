"""DDP's reducer, which is C++ and so takes every parameter to be on the CPU."""

from __future__ import annotations

import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

from . import hollow, marks

_gpus: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # of each reducer's parameters


def install() -> None:
    """The buckets must be on the parameters' GPU on every rank, since that decides which backend carries them."""
    make, rebuild = dist.Reducer.__init__, dist.Reducer._rebuild_buckets

    def making(self: Any, parameters: list[torch.Tensor], *args: Any, **kwargs: Any) -> None:
        _gpus[self] = marks.gpu_of(parameters[0]) if parameters else -1
        with hollow.making_on(_gpus[self]):
            make(self, parameters, *args, **kwargs)

    def rebuilding(self: Any) -> Any:
        with hollow.making_on(_gpus[self]):
            return rebuild(self)

    dist.Reducer.__init__, dist.Reducer._rebuild_buckets = making, rebuilding
    DistributedDataParallel._register_builtin_comm_hook = _register_in_python


def _register_in_python(model: Any, kind: Any) -> None:
    """The hooks in C++ cannot read the result of a call that Python has carried."""
    compresses = kind == dist.BuiltinCommHookType.FP16_COMPRESS
    hook = default_hooks.fp16_compress_hook if compresses else default_hooks.allreduce_hook
    model.register_comm_hook(model.process_group, hook)
