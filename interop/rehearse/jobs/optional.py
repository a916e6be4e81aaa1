"""A healthy script that tries for things, and meets only what it might meet on a cluster."""

import contextlib
import importlib.util
import socket
import subprocess

import parts
import torch
import torch.distributed as dist

dist.init_process_group("nccl")
dist.barrier()


def check_a_library_that_is_not_installed() -> None:
    with contextlib.suppress(ImportError):
        import deep_ep  # noqa: F401  # absent


def check_looking_for_one() -> None:
    assert importlib.util.find_spec("deep_gemm") is None  # absent


def check_a_library_that_tries_for_itself() -> None:
    assert importlib.import_module("prober").found == []


def check_errors_of_its_own() -> None:
    with contextlib.suppress(RuntimeError):
        torch.ones(2, device="cuda") + torch.ones(3, device="cuda")
    with contextlib.suppress(ImportError):
        import winreg  # noqa: F401
    with socket.socket() as unused, contextlib.suppress(ConnectionRefusedError):
        unused.bind(("127.0.0.1", 0))
        socket.create_connection(unused.getsockname())


def check_nvidia_smi() -> None:
    def ask(command: str) -> list[str]:
        return subprocess.check_output(command, shell=True, text=True).splitlines()  # made up

    gpu = torch.cuda.get_device_properties(1)
    assert ask("nvidia-smi -L 2>/dev/null | wc -l") == [str(torch.cuda.device_count())]
    assert ask("nvidia-smi -i 1 --query-gpu=name,memory.total --format=csv") == [
        "name, memory.total [MiB]", f"{gpu.name}, {gpu.total_memory >> 20} MiB",
    ]  # fmt: skip
    assert ask("nvidia-smi --query-gpu=index,uuid --format=csv,noheader,nounits")[1] == f"1, GPU-{gpu.uuid}"
    assert f"CUDA Version: {torch.version.cuda}" in ask("nvidia-smi")[0]


parts.run(globals())
