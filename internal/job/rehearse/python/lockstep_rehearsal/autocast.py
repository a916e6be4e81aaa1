"""Autocast. The CPU's sees every tensor, and is made to treat each by the rules of the device it is said to be on.

The types must come out as on a GPU, since they decide whether two ranks' calls match.
"""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch

from . import hollow, marks, shapes

Rule = Callable[..., Any]  # runs an op, given its dispatch keys and its arguments

_C = torch._C
_is_enabled, _set_enabled = torch.is_autocast_enabled, torch.set_autocast_enabled
_get_dtype, _set_dtype = torch.get_autocast_dtype, torch.set_autocast_dtype
_KEY = _C.DispatchKeySet(_C.DispatchKey.AutocastCPU)

# The GPU's rules run these in the narrow type, or in the widest of their operands'. They run the rest in float32.
_NARROW = """
    _convolution _scaled_dot_product_flash_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell addmv addr chain_matmul
    convolution cudnn_convolution cudnn_convolution_transpose einsum gru_cell linalg_multi_dot lstm_cell mv
    rnn_relu_cell rnn_tanh_cell
""".split()  # noqa: SIM905
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot index_put scatter_add tensordot vdot".split()  # noqa: SIM905
# On a GPU, these come to cuDNN's kernel, which runs in the narrow type.
_RECURRENT = ["gru", "lstm", "rnn_relu", "rnn_tanh"]

_library = torch.library.Library("aten", "IMPL")


class _Asked(threading.local):
    on_cpu = False  # PyTorch's own flag for the CPU is also on while the GPU's is


_asked = _Asked()


def _is_cast(item: Any) -> bool:
    is_float = isinstance(item, torch.Tensor) and item.is_floating_point() and item.dtype is not torch.float64
    return is_float and marks.gpu_of(item) >= 0


def _dtype_for(name: str, args: Any) -> Any:
    narrow = _get_dtype("cuda")
    if name in _WIDEST:
        return narrow if all(arg.dtype is narrow for arg in args if _is_cast(arg)) else torch.float32
    return narrow if name in _NARROW or name in _RECURRENT else torch.float32


def _own_rule(name: str, overload: Any) -> Rule:
    def casting(keys: Any, *args: Any, **kwargs: Any) -> Any:
        with _C._ExcludeDispatchKeyGuard(_KEY), _C.DisableTorchFunction():
            if not any(isinstance(arg, torch.dtype) for arg in (*args, *kwargs.values())):  # or the script has chosen
                dtype = _dtype_for(name, args)
                args = shapes.mapped(lambda item: item.to(dtype) if _is_cast(item) else item, args)
            return overload._op(*args, **kwargs)

    return casting


def _borrowed_rule(on_cpu: Rule) -> Rule:
    def casting(keys: Any, *args: Any, **kwargs: Any) -> Any:
        dtype = _get_dtype("cpu")
        _set_dtype("cpu", _get_dtype("cuda"))
        try:
            return on_cpu(keys, *args, **kwargs)
        finally:
            _set_dtype("cpu", dtype)

    return casting


def _by_device(overload: Any, on_gpu: Rule, on_cpu: Rule | None) -> Rule:
    def choosing(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if any(map(_is_cast, hollow.tensors_in(args))):
            rule = on_gpu if _is_enabled("cuda") else None
        else:
            rule = on_cpu if _asked.on_cpu else None
        return rule(keys, *args, **kwargs) if rule else overload.redispatch(keys - _KEY, *args, **kwargs)

    return choosing


def _getting(device_type: str = "cuda") -> bool:
    return bool(_is_enabled(device_type) and (device_type != "cpu" or _asked.on_cpu))


def _setting(*args: Any) -> None:
    if args[0] == "cpu":
        _asked.on_cpu = args[1]
    else:
        _set_enabled(*args)
    _set_enabled("cpu", _asked.on_cpu or _is_enabled("cuda"))


def install() -> None:
    torch.is_autocast_enabled, torch.set_autocast_enabled = _getting, _setting
    torch.is_autocast_cpu_enabled = functools.partial(_getting, "cpu")
    torch.set_autocast_cpu_enabled = functools.partial(_setting, "cpu")
    for_cpu, for_gpu = map(set, map(_C._dispatch_get_registrations_for_dispatch_key, ("AutocastCPU", "AutocastCUDA")))
    recurrent = {f"aten::{name}.{kind}" for name in _RECURRENT for kind in ("input", "data")}
    for full_name in for_cpu | for_gpu | recurrent:
        space, _, name = full_name.partition("::")
        name, _, kind = name.partition(".")
        if space == "aten":  # or it is another library's
            overload = getattr(getattr(torch.ops.aten, name), kind or "default")
            on_cpu = torch.library.get_kernel(overload, "AutocastCPU").call_boxed if full_name in for_cpu else None
            on_gpu = _borrowed_rule(on_cpu) if on_cpu else _own_rule(name, overload)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that PyTorch's kernel is replaced
                _library.impl(overload, _by_device(overload, on_gpu, on_cpu), "AutocastCPU", with_keyset=True)
