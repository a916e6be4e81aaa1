"""Makes torch.cuda and torch.accelerator describe a machine with GPUs, and autocast and compile work without them."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import sys
import types
import uuid
import warnings
from collections.abc import Callable
from typing import Any

import torch

from . import devices, generators, graphs, hollow, streams
from .rank import CannotRehearse

_MEMORY = 80 << 30
_IDLE = """
    init _lazy_init empty_cache ipc_collect _sleep set_sync_debug_mode set_per_process_memory_fraction
    reset_peak_memory_stats reset_accumulated_memory_stats reset_max_memory_allocated reset_max_memory_cached
    reset_peak_host_memory_stats reset_accumulated_host_memory_stats caching_allocator_enable
    _record_memory_history _dump_snapshot _set_allocator_settings
""".split()  # noqa: SIM905
_ZERO = "utilization memory_usage temperature power_draw clock_rate device_memory_used get_sync_debug_mode".split()  # noqa: SIM905


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _statistics(*args: Any, **kwargs: Any) -> dict[str, int]:
    return collections.defaultdict(int, {"allocated_bytes.all.current": 0, "allocated_bytes.all.peak": 0})


def _properties(device: Any = None) -> Any:
    index = streams.index_of(device)
    return types.SimpleNamespace(
        name="NVIDIA H100 (rehearsal)", major=9, minor=0, total_memory=_MEMORY, multi_processor_count=132,
        max_threads_per_multi_processor=2048, max_threads_per_block=1024, regs_per_multiprocessor=65536, warp_size=32,
        L2_cache_size=50 << 20, shared_memory_per_block=48 << 10, shared_memory_per_block_optin=227 << 10,
        shared_memory_per_multiprocessor=228 << 10, is_integrated=0, is_multi_gpu_board=0, gcnArchName="",
        uuid=uuid.UUID(int=index), pci_bus_id=index, pci_device_id=0, pci_domain_id=0,
    )  # fmt: skip


def _is_available() -> bool:
    """A script that has asked for gloo alone, and has not used a GPU, is taken to be written for CPUs."""
    return hollow.uses_gpus or not torch.distributed.is_initialized() or torch.distributed.get_backend() != "gloo"


def _queries() -> dict[str, Any]:
    answers: dict[str, Any] = {
        "is_initialized": True, "is_bf16_supported": True, "is_tf32_supported": True,
        "_is_in_bad_fork": False, "can_device_access_peer": True, "device_count": streams.gpus,
        "_device_count_nvml": streams.gpus, "get_arch_list": ["sm_90"], "get_allocator_backend": "native",
        "mem_get_info": (_MEMORY, _MEMORY), "get_per_process_memory_fraction": 1.0, "memory_snapshot": [],
        "_snapshot": {"segments": [], "device_traces": []}, "memory_summary": "A rehearsal uses no GPU memory.",
        "list_gpu_processes": "no processes are running", "use_mem_pool": contextlib.nullcontext(),
        "MemPool": types.SimpleNamespace(id=(0, 0)),
        "cudart": types.SimpleNamespace(**dict.fromkeys(
            ["cudaProfilerStart", "cudaProfilerStop", "cudaHostRegister", "cudaHostUnregister"], _answer(0)
        )),
        **dict.fromkeys([*_IDLE, "check_error"]), **dict.fromkeys(_ZERO, 0),
    }  # fmt: skip
    return {
        **{name: _answer(value) for name, value in answers.items()},
        **dict.fromkeys(["memory_stats", "memory_stats_as_nested_dict", "host_memory_stats"], _statistics),
        "is_available": _is_available,
        "get_device_properties": _properties,
        "_lazy_call": lambda callable, **kwargs: callable(),
        "_initialized": True,
    }


def install(gpus: int) -> None:
    streams.gpus = gpus
    generators.defaults[:] = map(generators.DeviceGenerator, range(gpus))
    parts = [module for name, module in sys.modules.items() if name.startswith("torch.cuda.") and name.count(".") == 2]
    parts.remove(torch.cuda.graphs)  # or the recorder would say that it has not seen the replays
    for name, value in {**_queries(), **streams.functions(), **generators.functions(), **graphs.functions()}.items():
        original = getattr(torch.cuda, name, getattr(torch.cuda.memory, name, None))
        for module in [torch.cuda, *(part for part in parts if vars(part).get(name, parts) is original)]:
            setattr(module, name, value)
    for name in "range_push", "range_pop", "range_start", "range_end", "mark":
        setattr(torch.cuda.nvtx, name, _answer(0))
    torch.cuda.nccl.version = _answer((2, 27, 5))
    torch.version.cuda = torch.version.cuda or "12.8"
    torch.backends.cuda.is_built = _answer(True)
    torch.backends.cuda.is_flash_attention_available = _answer(True)
    torch._C._set_sdp_use_math = _answer(None)  # a script may allow only kernels that the CPU lacks
    # By default, optimizers then step one tensor at a time. DTensor takes seconds to plan an op on a list of hundreds.
    sys.modules["torch.optim.optimizer"]._get_foreach_kernels_supported_devices = list  # type: ignore[attr-defined]
    _install_accelerator()
    _install_autocast()
    _install_compile()
    _install_spawn()


def _install_accelerator() -> None:
    cuda = torch.device("cuda")
    for name, function in {
        "_get_accelerator": _answer(cuda), "_accelerator_getAccelerator": _answer(cuda),
        "_accelerator_getDeviceIndex": torch.cuda.current_device, "_accelerator_setDeviceIndex": streams.set_device,
        "_accelerator_exchangeDevice": streams.exchange_device,
        "_accelerator_maybeExchangeDevice": streams.exchange_device,
        "_accelerator_getStream": streams.current_stream, "_accelerator_setStream": streams.set_stream,
        "_accelerator_synchronizeDevice": streams.synchronize, "_accelerator_isAllocatorInitialized": _answer(False),
        "_accelerator_getMemoryInfo": torch.cuda.mem_get_info, "_accelerator_emptyHostCache": _answer(None),
        "_accelerator_resetPeakStats": _answer(None), "_accelerator_resetAccumulatedStats": _answer(None),
        "_cuda_getDevice": torch.cuda.current_device, "_cuda_setDevice": streams.set_device,
        "_cuda_getDeviceCount": torch.cuda.device_count, "_cuda_clearCublasWorkspaces": _answer(None),
        "_host_emptyCache": _answer(None),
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


def _install_autocast() -> None:
    """The CPU's autocast stands in for the GPU's."""
    is_enabled, set_enabled = torch.is_autocast_enabled, torch.set_autocast_enabled
    get_dtype, set_dtype = torch.get_autocast_dtype, torch.set_autocast_dtype

    def real(device_type: str) -> str:
        return "cpu" if device_type == "cuda" else device_type

    def setting(*args: Any) -> None:
        set_enabled(real(args[0]) if len(args) > 1 else "cpu", args[-1])

    def setting_dtype(device_type: str, dtype: Any) -> None:
        set_dtype(device_type, dtype)
        if device_type == "cuda":
            set_dtype("cpu", dtype if is_enabled("cpu") else torch.bfloat16)

    torch.is_autocast_enabled = lambda device_type="cuda": is_enabled(real(device_type))
    torch.get_autocast_dtype = lambda device_type: get_dtype(real(device_type) if is_enabled("cpu") else device_type)
    torch.set_autocast_enabled, torch.set_autocast_dtype = setting, setting_dtype


def _install_compile() -> None:
    """A compiled module keeps its wrapper, since scripts reach through it and checkpoints hold its name."""

    @functools.wraps(torch.compile)
    def eagerly(model: Any = None, *, disable: bool = False, **options: Any) -> Any:
        if model is None:
            return functools.partial(eagerly, disable=disable)
        wraps = isinstance(model, torch.nn.Module) and not disable
        return torch._dynamo.OptimizedModule(model, _unchanged) if wraps else model

    torch.compile = eagerly
    warnings.filterwarnings("ignore", "flex_attention called without torch.compile")
    torch.compiler.set_stance("force_eager")
    # Dynamo's table of PyTorch's functions takes long to build, and does not allow for ours.
    torch._dynamo.trace_rules.get_torch_obj_rule_map = functools.cache(dict)


def _unchanged(function: Any) -> Any:
    return function


def _install_spawn() -> None:
    """A script that starts a process for each GPU already runs in one of them."""

    def spawn(fn: Any, args: Any = (), nprocs: int = 1, join: bool = True, *more: Any, **options: Any) -> None:
        if nprocs != int(os.environ["LOCAL_WORLD_SIZE"]) or not join:
            raise CannotRehearse(
                f"the script starts {nprocs} processes of its own; if they are its ranks, "
                f"rehearse it with --ranks-per-node {nprocs} and a multiple of that for --ranks"
            )
        fn(int(os.environ["LOCAL_RANK"]), *args)

    torch.multiprocessing.spawn = torch.multiprocessing.start_processes = spawn
