"""Autocast. The CPU's stands in for the GPU's, and is given the rules that it lacks.

The types must come out as on a GPU, since they decide whether two ranks' calls match.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from . import marks, shapes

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


def _is_cast(item: Any) -> bool:
    is_float = isinstance(item, torch.Tensor) and item.is_floating_point() and item.dtype is not torch.float64
    return is_float and marks.gpu_of(item) >= 0


def _dtype_for(name: str, args: Any) -> Any:
    narrow = _get_dtype("cpu")
    if name in _WIDEST:
        return narrow if all(arg.dtype is narrow for arg in args if _is_cast(arg)) else torch.float32
    return narrow if name in _NARROW or name in _RECURRENT else torch.float32


def _rule(name: str, overload: Any) -> Callable[..., Any]:
    def casting(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if not any(map(_is_cast, tree_leaves(args))):  # the CPU's own rules hold
            return overload.redispatch(keys - _KEY, *args, **kwargs)
        with _C._ExcludeDispatchKeyGuard(_KEY), _C.DisableTorchFunction():
            if not any(isinstance(arg, torch.dtype) for arg in (*args, *kwargs.values())):  # or the script has chosen
                dtype = _dtype_for(name, args)
                args = shapes.mapped(lambda item: item.to(dtype) if _is_cast(item) else item, args)
            return overload._op(*args, **kwargs)

    return casting


def _real(device_type: str) -> str:
    return "cpu" if device_type == "cuda" else device_type


def _setting(*args: Any) -> None:
    _set_enabled(_real(args[0]) if len(args) > 1 else "cpu", args[-1])


def _setting_dtype(device_type: str, dtype: Any) -> None:
    _set_dtype(device_type, dtype)
    if device_type == "cuda":
        _set_dtype("cpu", dtype if _is_enabled("cpu") else torch.bfloat16)


def install() -> None:
    torch.is_autocast_enabled = lambda device_type="cuda": _is_enabled(_real(device_type))
    torch.get_autocast_dtype = lambda device_type: _get_dtype(_real(device_type) if _is_enabled("cpu") else device_type)
    torch.set_autocast_enabled, torch.set_autocast_dtype = _setting, _setting_dtype
    with_rules = _C._dispatch_get_registrations_for_dispatch_key
    lacking = {name.removeprefix("aten::") for name in {*with_rules("AutocastCUDA")} - {*with_rules("AutocastCPU")}}
    for full_name in [*lacking, *(f"{name}.{kind}" for name in _RECURRENT for kind in ("input", "data"))]:
        name, _, kind = full_name.partition(".")
        if "::" not in name:  # or it is another library's
            overload = getattr(getattr(torch.ops.aten, name), kind or "default")
            _library.impl(overload, _rule(name, overload), "AutocastCPU", with_keyset=True)
