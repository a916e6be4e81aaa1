"""Copies between the GPUs of one process, on which DataParallel is built."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.parallel import comm


def _scatter(tensor: Any, devices: Any, sizes: Any, dim: int, streams: Any) -> list[Any]:
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(list(sizes), dim)
    return [chunk.to(device) for chunk, device in zip(chunks, devices, strict=False)]


def _gather(tensors: Any, dim: int, destination: int | None) -> Any:
    device = "cuda" if destination is None else "cpu" if destination < 0 else destination
    return torch.cat([tensor.to(device) for tensor in tensors], dim)


def _broadcast(tensor: Any, devices: Any) -> list[Any]:
    return [tensor.to(device) for device in devices]


def _broadcast_each(tensors: Any, devices: Any, buffer_size: int) -> list[list[Any]]:
    return [[tensor.to(device) for tensor in tensors] for device in devices]


def _reduce_add(inputs: Any, destination: Any = None) -> Any:
    return torch.stack([tensor.to("cuda" if destination is None else destination) for tensor in inputs]).sum(0)


def install() -> None:
    torch._C._scatter, torch._C._gather = _scatter, _gather
    torch._C._broadcast, torch._C._broadcast_coalesced = _broadcast, _broadcast_each
    comm.reduce_add = _reduce_add
