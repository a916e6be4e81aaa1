"""Kernels for those of PyTorch's own ops that only GPUs have, and that training needs: SyncBatchNorm's."""

from __future__ import annotations

from typing import Any

import torch

_library = torch.library.Library("aten", "IMPL")


def _across(x: Any) -> list[int]:
    return [0, *range(2, x.dim())]


def _by_channel(values: Any, x: Any) -> Any:
    return values.view(-1, *[1] * (x.dim() - 2))


def _widened(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _stats(x: Any, eps: float) -> Any:
    variance, mean = torch.var_mean(_widened(x), _across(x), correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats(
    x: Any, means: Any, invstds: Any, running_mean: Any, running_var: Any, momentum: float, eps: float, counts: Any
) -> Any:
    total = counts.sum()
    shares = (counts / total)[:, None]
    mean = (means * shares).sum(0)
    variance = ((invstds.pow(-2) - eps + (means - mean).square()) * shares).sum(0)
    if running_mean is not None:
        running_mean.mul_(1 - momentum).add_(mean * momentum)
        running_var.mul_(1 - momentum).add_(variance * total / (total - 1) * momentum)
    return mean, (variance + eps).rsqrt()


def _normalize(x: Any, weight: Any, bias: Any, mean: Any, invstd: Any, eps: float) -> Any:
    out = (x - _by_channel(mean, x)) * _by_channel(invstd if weight is None else invstd * weight, x)
    return (out if bias is None else out + _by_channel(bias, x)).to(x.dtype)


def _backward_sums(grad: Any, x: Any, mean: Any, invstd: Any, weight: Any, *wanted: bool) -> Any:
    plain, centred = _widened(grad).sum(_across(x)), (grad * (x - _by_channel(mean, x))).sum(_across(x))
    return plain, centred, centred * invstd, plain.clone()


def _backward(grad: Any, x: Any, mean: Any, invstd: Any, weight: Any, plain: Any, centred: Any, counts: Any) -> Any:
    total = counts.sum()
    along = (x - _by_channel(mean, x)) * _by_channel(invstd.square() * centred / total, x)
    scale = _by_channel(invstd if weight is None else invstd * weight, x)
    return ((grad - _by_channel(plain / total, x) - along) * scale).to(x.dtype)


def install() -> None:
    for name, kernel in {
        "batch_norm_stats": _stats,
        "batch_norm_gather_stats_with_counts": _gather_stats,
        "batch_norm_elemt": _normalize,
        "batch_norm_backward_reduce": _backward_sums,
        "batch_norm_backward_elemt": _backward,
    }.items():
        for key in "CPU", "Meta":
            _library.impl(name, kernel, key)
