"""Stands in for nvidia-smi. It runs as a program of its own, so it imports nothing of lockstep's."""

from __future__ import annotations

import argparse
import sys

NAME = "NVIDIA H100 (rehearsal)"
MEMORY, RESERVED = 80 << 30, 2 << 30
_DRIVER = "570.86.15"


def _fields(index: int, gpus: int) -> dict[str, tuple[object, str]]:
    """Returns the value and the unit of all that can be asked of a GPU. They agree with those of torch.cuda."""
    uuid = f"GPU-00000000-0000-0000-0000-{index:012x}"
    plain = {
        "index": index, "count": gpus, "name": NAME, "gpu_name": NAME, "uuid": uuid, "gpu_uuid": uuid,
        "driver_version": _DRIVER, "compute_cap": "9.0", "pci.bus_id": f"00000000:{index:02X}:00.0",
        "temperature.gpu": 0,
    }  # fmt: skip
    return {
        **{name: (value, "") for name, value in plain.items()},
        "memory.total": (MEMORY >> 20, "MiB"), "memory.used": (RESERVED >> 20, "MiB"),
        "memory.free": (MEMORY - RESERVED >> 20, "MiB"), "utilization.gpu": (0, "%"), "utilization.memory": (0, "%"),
        "power.draw": ("0.00", "W"), "power.limit": ("700.00", "W"), "clocks.sm": (0, "MHz"),
    }  # fmt: skip


def answer(words: list[str], gpus: int) -> list[str] | None:
    """Returns the lines that nvidia-smi would print, or None if they are not known."""
    if words == ["topo", "-m"]:
        names = [f"GPU{index}" for index in range(gpus)]
        rows = [[a, *(" X " if a == b else "NV18" for b in names)] for a in names]
        return ["\t".join(row) for row in [["", *names], *rows]]
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-i", "--id", default=",".join(map(str, range(gpus))))
    parser.add_argument("--query-gpu")
    parser.add_argument("--format", default="")
    try:
        asked, others = parser.parse_known_args(words)
        machine = {str(index): _fields(index, gpus) for index in range(gpus)}
        chosen = [machine[index] for index in asked.id.split(",")]
        if others:
            return None
        if asked.query_gpu is not None:
            return _table(chosen, asked.query_gpu.split(","), asked.format.split(","))
    except (argparse.ArgumentError, KeyError):
        return None
    listed = [f"GPU {gpu['index'][0]}: {NAME} (UUID: {gpu['uuid'][0]})" for gpu in chosen]
    title = f"NVIDIA-SMI {_DRIVER}  Driver Version: {_DRIVER}  CUDA Version: 12.8"
    return listed if asked.list_gpus else [title, *listed]


def _table(gpus: list[dict[str, tuple[object, str]]], names: list[str], style: list[str]) -> list[str] | None:
    if "csv" not in style:
        return None
    header = ", ".join(f"{name} [{gpus[0][name][1]}]".removesuffix(" []") for name in names)
    cell = "{0}" if "nounits" in style else "{0} {1}"
    rows = [", ".join(cell.format(*gpu[name]).strip() for name in names) for gpu in gpus]
    return rows if "noheader" in style else [header, *rows]


if __name__ == "__main__":
    lines = answer(sys.argv[2:], int(sys.argv[1]))
    if lines is None:
        sys.exit("a rehearsal's nvidia-smi cannot answer that")
    print(*lines, sep="\n")
