"""Each function catches an error that a cluster would not raise. The test provides a GPU library."""

import contextlib
import errno
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist


def makes_a_storage() -> None:
    try:
        torch.UntypedStorage(4, device="cuda")  # fault
    except RuntimeError:
        torch.UntypedStorage(4)


def imports_an_installed_library() -> None:
    with contextlib.suppress(ImportError):
        import flash_attn  # noqa: F401  # fault


def asks_what_a_stand_in_lacks() -> None:
    with contextlib.suppress(AttributeError):
        torch.cuda.Event(interprocess=True).ipc_handle()  # fault


def asks_nvidia_smi_too_much() -> None:
    os.system("nvidia-smi nvlink --status >/dev/null 2>&1")  # fault


def writes_where_no_overlay_is() -> None:
    with contextlib.suppress(OSError):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))  # fault


def leaves_it_to_a_library() -> None:
    ThreadPoolExecutor().submit(lambda: torch.cuda.current_blas_handle()).exception()  # fault


dist.init_process_group("nccl")
if dist.get_rank() == 1:
    for name in sys.argv[1:]:
        globals()[name]()
# The ranks differ in what follows, which only the fallbacks bring about.
dist.all_reduce(torch.ones(1 + dist.get_rank(), device="cuda"))
