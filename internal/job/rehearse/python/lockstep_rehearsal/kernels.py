"""Kernels that only GPUs have, and that training needs: SyncBatchNorm's, DTensor's attention, and counts of tokens."""

from __future__ import annotations

from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .detours import CannotRehearse

_aten = torch.ops.aten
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


# DTensor and context parallelism know only the GPU's op for attention. So the CPU's op on DTensors is turned into
# that, and that on their shards into the CPU's.


def _attend_sharded(op: Any, args: Any, kwargs: Any) -> Any:
    if kwargs.get("attn_mask") is not None:
        raise CannotRehearse("it has no kernel for attention with a mask on DTensors")
    return _aten._scaled_dot_product_flash_attention(*args, scale=kwargs.get("scale"))[:2]


def _attend_sharded_backward(op: Any, args: Any, kwargs: Any) -> Any:
    *tensors, dropout, is_causal = args
    return _aten._scaled_dot_product_flash_attention_backward(
        *tensors, None, None, 0, 0, dropout, is_causal, None, None, scale=kwargs.get("scale")
    )


def _attend(q: Any, k: Any, v: Any, dropout: float = 0, is_causal: bool = False, *_: Any, scale: Any = None) -> Any:
    out, logsumexp = _aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, is_causal, scale=scale)
    state, unused = q.new_zeros(2, dtype=torch.uint64), q.new_zeros((), dtype=torch.uint64)
    return out, logsumexp, None, None, q.size(2), k.size(2), state, unused, q.new_empty(0)


def _attend_backward(*args: Any, scale: Any = None) -> Any:
    tensors, is_causal = args[:6], args[11]
    return _aten._scaled_dot_product_flash_attention_for_cpu_backward(*tensors, 0.0, is_causal, scale=scale)


def _counting_integers(histc: Any) -> Any:
    """A mixture of experts counts the tokens for each expert so. The CPU's histc takes only floats."""

    def counting(input: Any, *args: Any, **kwargs: Any) -> Any:
        if input.is_floating_point() or not input.is_cuda:
            return histc(input, *args, **kwargs)
        return histc(input.double(), *args, **kwargs).to(input.dtype)

    return counting


def install() -> None:
    torch.histc = torch.Tensor.histc = _counting_integers(torch.histc)
    _library.impl("_scaled_dot_product_flash_attention", _attend, "CPU")
    _library.impl("_scaled_dot_product_flash_attention_backward", _attend_backward, "CPU")
    DTensor._op_dispatcher._custom_op_handlers |= {
        _aten._scaled_dot_product_flash_attention_for_cpu.default: _attend_sharded,
        _aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attend_sharded_backward,
    }
    for name, kernel in {
        "batch_norm_stats": _stats,
        "batch_norm_gather_stats_with_counts": _gather_stats,
        "batch_norm_elemt": _normalize,
        "batch_norm_backward_reduce": _backward_sums,
        "batch_norm_backward_elemt": _backward,
    }.items():
        for key in "CPU", "Meta":
            _library.impl(name, kernel, key)
