"""Makes torch.cuda, torch.accelerator and torch.backends describe a machine with GPUs."""

from __future__ import annotations

import collections
import contextlib
import sys
import types
import uuid
from collections.abc import Callable
from typing import Any

import torch

from . import devices, generators, graphs, hollow, marks, smi, streams

# What is in use is made up. Scripts divide by these figures, so they are not 0.
_IN_USE = {"allocated_bytes": 1 << 30, "active_bytes": 1 << 30, "requested_bytes": 1 << 30}
_IN_USE["reserved_bytes"] = smi.RESERVED
_IN_USE |= dict.fromkeys(["allocation", "segment", "active", "inactive_split", "inactive_split_bytes"], 1)
_EVENTS = "num_alloc_retries num_ooms num_sync_all_streams num_device_alloc num_device_free".split()  # noqa: SIM905
_IDLE = """
    init _lazy_init empty_cache ipc_collect _sleep set_sync_debug_mode set_per_process_memory_fraction
    reset_peak_memory_stats reset_accumulated_memory_stats reset_max_memory_allocated reset_max_memory_cached
    reset_peak_host_memory_stats reset_accumulated_host_memory_stats caching_allocator_enable
    _record_memory_history _set_allocator_settings check_error
""".split()  # noqa: SIM905
_ZERO = "utilization memory_usage temperature power_draw clock_rate device_memory_used get_sync_debug_mode".split()  # noqa: SIM905


class _Partial(types.SimpleNamespace):
    """Has only some attributes of what it stands for, so the lack of another is not the script's mistake."""


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _statistics(device: Any = None) -> dict[str, Any]:
    marks.note_read()
    statistics: dict[str, Any] = dict.fromkeys(_EVENTS, 0)
    for name, amount in _IN_USE.items():
        figures = {"current": amount, "peak": amount, "allocated": amount, "freed": 0}
        statistics[name] = {"all": figures, "large_pool": figures, "small_pool": dict.fromkeys(figures, 0)}
    return statistics


def _free_and_total(device: Any = None) -> tuple[int, int]:
    marks.note_read()
    return smi.MEMORY - smi.RESERVED, smi.MEMORY


def _properties(device: Any = None) -> Any:
    index = streams.index_of(device)
    return types.SimpleNamespace(
        name=smi.NAME, major=9, minor=0, total_memory=smi.MEMORY, multi_processor_count=132,
        max_threads_per_multi_processor=2048, max_threads_per_block=1024, regs_per_multiprocessor=65536, warp_size=32,
        L2_cache_size=50 << 20, shared_memory_per_block=48 << 10, shared_memory_per_block_optin=227 << 10,
        shared_memory_per_multiprocessor=228 << 10, is_integrated=0, is_multi_gpu_board=0, gcnArchName="",
        uuid=uuid.UUID(int=index), pci_bus_id=index, pci_device_id=0, pci_domain_id=0,
        clock_rate=1_980_000, memory_clock_rate=2_619_000, memory_bus_width=5120,
    )  # fmt: skip


def _is_available() -> bool:
    """A script that has asked for gloo alone, and has not used a GPU, is taken to be written for CPUs."""
    return hollow.uses_gpus or not torch.distributed.is_initialized() or torch.distributed.get_backend() != "gloo"


def _queries() -> dict[str, Any]:
    answers: dict[str, Any] = {
        "is_initialized": True, "is_bf16_supported": True, "is_tf32_supported": True,
        "_is_in_bad_fork": False, "can_device_access_peer": True, "device_count": streams.gpus,
        "_device_count_nvml": streams.gpus, "get_arch_list": ["sm_90"], "get_allocator_backend": "native",
        "get_per_process_memory_fraction": 1.0, "memory_snapshot": [],
        "_snapshot": {"segments": [], "device_traces": []}, "memory_summary": "A rehearsal uses no GPU memory.",
        "host_memory_stats": collections.defaultdict(int), "host_memory_stats_as_nested_dict": {},
        "list_gpu_processes": "no processes are running", "use_mem_pool": contextlib.nullcontext(),
        "MemPool": _Partial(id=(0, 0)),
        "cudart": _Partial(**dict.fromkeys(
            ["cudaProfilerStart", "cudaProfilerStop", "cudaHostRegister", "cudaHostUnregister"], _answer(0)
        )),
        **dict.fromkeys(_IDLE), **dict.fromkeys(_ZERO, 0),
    }  # fmt: skip
    return {
        **{name: _answer(value) for name, value in answers.items()},
        "memory_stats_as_nested_dict": _statistics,
        "mem_get_info": _free_and_total,
        "is_available": _is_available,
        "get_device_properties": _properties,
        "_lazy_call": lambda callable, **kwargs: callable(),
        "_initialized": True,
    }


def install(gpus: int) -> None:
    streams.gpus = gpus
    generators.defaults[:] = map(generators.DeviceGenerator, range(gpus))
    parts = [module for name, module in sys.modules.items() if name.startswith("torch.cuda.") and name.count(".") == 2]
    for name, value in {**_queries(), **streams.functions(), **generators.functions(), **graphs.functions()}.items():
        original = getattr(torch.cuda, name, getattr(torch.cuda.memory, name, None))
        for module in [torch.cuda, *(part for part in parts if vars(part).get(name, parts) is original)]:
            setattr(module, name, value)
    for name in "range_push", "range_pop", "range_start", "range_end", "mark":
        setattr(torch.cuda.nvtx, name, _answer(0))
    torch.cuda.nccl.version = _answer((2, 27, 5))
    torch.version.cuda = torch.version.cuda or "12.8"
    # By default, optimizers then step one tensor at a time. DTensor takes seconds to plan an op on a list of hundreds.
    sys.modules["torch.optim.optimizer"]._get_foreach_kernels_supported_devices = list  # type: ignore[attr-defined]
    torch.futures.Future.__init__ = lambda self, *, devices=None: torch._C.Future.__init__(self, [])
    for module in torch.xpu, torch.xpu.random, torch.mtia:
        module._lazy_call = _answer(None)  # which would format a stack for each seed
    _install_backends()
    _install_accelerator()


def _install_backends() -> None:
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    cuda.is_built = cuda.is_flash_attention_available = cudnn.is_available = _answer(True)
    cudnn.version, cudnn.is_acceptable = _answer(91002), _answer(False)  # so no module asks it for a kernel
    # A script may allow only kernels that the CPU lacks.
    for name in "_set_sdp_use_math", "_set_blas_preferred_backend", "_set_linalg_preferred_backend":
        setattr(torch._C, name, _answer(None))


def _install_accelerator() -> None:
    cuda = torch.device("cuda")
    for name, function in {
        "_get_accelerator": _answer(cuda), "_accelerator_getAccelerator": _answer(cuda),
        "_accelerator_getDeviceIndex": torch.cuda.current_device, "_accelerator_setDeviceIndex": streams.set_device,
        "_accelerator_exchangeDevice": streams.exchange_device,
        "_accelerator_maybeExchangeDevice": streams.exchange_device,
        "_accelerator_getStream": streams.current_stream, "_accelerator_setStream": streams.set_stream,
        "_accelerator_synchronizeDevice": streams.synchronize, "_accelerator_isAllocatorInitialized": _answer(True),
        "_accelerator_getDeviceStats": _statistics, "_accelerator_emptyCache": _answer(None),
        "_accelerator_getDeviceCapability": _answer({"supported_dtypes": set(devices.TYPES.values())}),
        "_accelerator_getMemoryInfo": _free_and_total, "_accelerator_emptyHostCache": _answer(None),
        "_accelerator_resetPeakStats": _answer(None), "_accelerator_resetAccumulatedStats": _answer(None),
        "_cuda_getDevice": torch.cuda.current_device, "_cuda_setDevice": streams.set_device,
        "_cuda_getDeviceCount": torch.cuda.device_count, "_cuda_clearCublasWorkspaces": _answer(None),
        "_host_emptyCache": _answer(None), "_cuda_attach_out_of_memory_observer": _answer(None),
        "_cuda_getCurrentRawStream": _answer(0),  # to the recorder: all of a rank's calls share one lane
    }.items():  # fmt: skip
        setattr(torch._C, name, function)
    for name, ours in ("Stream", streams.Stream), ("Event", streams.Event):
        setattr(torch, name, devices.stand_in(getattr(torch, name), _for_gpus(getattr(torch, name), ours), ours))


def _for_gpus(theirs: Any, ours: Any) -> Callable[..., Any]:
    def make(device: Any = None, *args: Any, **kwargs: Any) -> Any:
        on_gpu = device is None or torch.device(device).type == "cuda"
        return (ours if on_gpu else theirs)(device, *args, **kwargs)

    return make
