"""Tensors that say they are on a GPU. Python sees their marks, and so takes the paths that it would on a cluster.

PyTorch's C++ must never see a GPU, so whatever names one is sent to the CPU, and its result is marked.
"""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any

import torch
import torch.jit._builtins
import torch.utils._device
from torch.distributed._shard.sharded_tensor.api import _SHARDED_OPS
from torch.nn.parameter import UninitializedTensorMixin

from . import generators, marks, streams

Tensor, _Device, _Base = torch.Tensor, torch.device, torch._C.TensorBase
_as_tensor, _asarray = torch.as_tensor, torch.asarray
_ELSEWHERE = -2  # in place of a GPU's index: neither a GPU nor the CPU, which is -1

_FACTORIES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_permuted empty_strided eye full hamming_window
    hann_window kaiser_window linspace logspace normal ones rand randint randn randperm range scalar_tensor tensor
    sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor tril_indices triu_indices zeros
    empty_like full_like ones_like rand_like randint_like randn_like zeros_like
""".split()  # noqa: SIM905
_METHODS = "new new_empty new_empty_strided new_full new_ones new_tensor new_zeros".split()  # noqa: SIM905
TYPES = {
    "Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "BFloat16": torch.bfloat16,
    "Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Char": torch.int8, "Byte": torch.uint8,
    "Bool": torch.bool,
}  # fmt: skip


def gpu_in(device: Any) -> int:
    if not isinstance(device, numbers.Integral):
        device = _Device(device)
        if device.type != "cuda":
            return -1 if device.type == "cpu" else _ELSEWHERE
    return streams.index_of(device)


def stand_in(original: type, make: Callable[..., Any], *also: type) -> Any:
    """Returns what passes for a class that cannot be changed, and makes its objects another way."""

    class Meta(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return make(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, (original, *also))

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is original

        def __hash__(cls) -> int:
            return hash(original)

    return Meta(original.__name__, (), {"__module__": original.__module__, "__doc__": original.__doc__})


def install() -> None:
    torch.utils._device._device_constructors()  # it must go on knowing PyTorch's own
    for name in _FACTORIES:
        _replace(name, _factory(getattr(torch, name), name))
    for name in _METHODS:
        setattr(Tensor, name, _factory(getattr(Tensor, name), name))
    _replace("device", stand_in(_Device, _device))
    torch.Generator = stand_in(torch.Generator, _generator)
    parse, make_wrapper = torch._C._nn._parse_to, Tensor._make_wrapper_subclass
    torch._C._nn._parse_to = lambda *args, **kwargs: parse(*map(_spelled, args[:1]), *args[1:], **_spelled_in(kwargs))
    Tensor._make_wrapper_subclass = staticmethod(lambda *args, **kwargs: make_wrapper(*args, **_really(kwargs)))
    _install_default_device()
    _install_attributes()
    _install_legacy_types()
    Tensor.to, Tensor.cuda, Tensor.cpu = _to, _cuda, lambda self, *args, **kwargs: _to(self, marks.CPU, **kwargs)
    _to.__name__ = "to"  # which is what a subclass's __torch_function__ sees
    Tensor.type_as = lambda self, other: _to(self, other)
    Tensor.pin_memory, Tensor.record_stream = _pin, lambda self, stream: None
    Tensor.is_pinned = lambda self, device=None: bool(marks.of(self) & marks.PINNED)
    torch.UntypedStorage.pin_memory = lambda self, device=None: self


def _replace(name: str, ours: Any) -> None:
    setattr(torch, name, ours)
    torch.jit._builtins._register_builtin(ours, "aten::" + name)  # or TorchScript would compile ours


def _spelled(device: Any) -> Any:
    return _Device("cuda", device) if type(device) is int else device


def _spelled_in(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**kwargs, "device": _spelled(kwargs["device"])} if "device" in kwargs else kwargs


def _really(kwargs: dict[str, Any]) -> dict[str, Any]:
    on_gpu = kwargs.get("device") is not None and gpu_in(kwargs["device"]) >= 0
    return {**kwargs, "device": marks.CPU} if on_gpu else kwargs


def _device(*args: Any, **kwargs: Any) -> Any:
    return _Device(*map(_spelled, args[:1]), *args[1:], **kwargs)


def _generator(device: Any = "cpu") -> Any:
    gpu = -1 if device is None else gpu_in(device)
    return generators.DeviceGenerator(gpu) if gpu >= 0 else torch._C.Generator(device or "cpu")


def _factory(make: Callable[..., Any], name: str) -> Callable[..., Any]:
    converts = name in ("as_tensor", "asarray")  # and so may return its operand
    inherits = converts or name.endswith("_like") or name.startswith("new") or name in ("normal", "tensor")
    is_random = name.startswith(("rand", "normal")) and name != "range"

    @functools.wraps(make)
    def factory(*args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else kwargs.get("input", kwargs.get("data", kwargs.get("mean")))
        source = first if inherits and isinstance(first, Tensor) else None
        device = kwargs.get("device")
        if device is None and source is None and torch._C._len_torch_function_stack():
            device = _default_device()
        gpu = gpu_in(device) if device is not None else -1 if source is None else marks.gpu_of(source)
        if gpu == _ELSEWHERE:
            return make(*args, **kwargs)
        if converts and source is not None:
            return _to(make(*args, **{**kwargs, "device": None}), _named(gpu))
        if device is not None and (name != "normal" or "device" in kwargs):
            kwargs["device"] = marks.CPU
        pinned = kwargs.pop("pin_memory", False)
        if is_random and gpu >= 0 and kwargs.get("generator") is None:
            kwargs["generator"] = generators.defaults[gpu]
        tensor = make(*args, **kwargs)
        if "out" not in kwargs and (gpu >= 0 or marks.of(tensor) > marks.UNREAL):
            marks.place(tensor, gpu)
        if pinned:
            marks.add(tensor, marks.PINNED)
        return tensor

    return factory


def _default_device() -> Any:
    modes = reversed(torch.overrides._get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, torch.utils._device.DeviceContext)), None)


def _install_default_device() -> None:
    """Under `with torch.device("cuda")`, the factories above have already seen to a tensor that they convert."""
    context = torch.utils._device.DeviceContext
    handle = context.__torch_function__

    def handling(self: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_seen_to = self.device.type == "cuda" and func in (_as_tensor, _asarray)
        return func(*args, **kwargs or {}) if is_seen_to else handle(self, func, types, args, kwargs)

    context.__torch_function__ = handling


def _install_attributes() -> None:
    gpus = functools.cache(lambda index: _Device("cuda", index))
    device, is_cpu, is_meta = _Base.device.__get__, _Base.is_cpu.__get__, _Base.is_meta.__get__

    def gpu_of(tensor: Any) -> int:
        gpu = marks.gpu_of(tensor)
        return -1 if gpu >= 0 and is_meta(tensor) else gpu

    Tensor.device = property(lambda self: gpus(gpu) if (gpu := gpu_of(self)) >= 0 else device(self))
    Tensor.is_cuda = property(lambda self: gpu_of(self) >= 0)
    Tensor.is_cpu = property(lambda self: gpu_of(self) < 0 and is_cpu(self))
    Tensor.get_device = gpu_of
    _SHARDED_OPS[Tensor.device.__get__] = _SHARDED_OPS[device]


def _to(self: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(self, UninitializedTensorMixin):  # a lazy module's parameter, which allows no op
        self = self.data
    if args and isinstance(args[0], Tensor):
        args = args[0].device, args[0].dtype, *args[1:]
    named = bool(args) and isinstance(args[0], (str, numbers.Integral, _Device))
    device = args[0] if named else kwargs.get("device")
    gpu = _ELSEWHERE if device is None else gpu_in(device)
    if gpu == _ELSEWHERE:
        return _Base.to(self, *args, **kwargs)
    moved = _Base.to(self, marks.CPU, *args[1:], **kwargs) if named else _Base.to(self, **{**kwargs, "device": "cpu"})
    origin = marks.gpu_of(self)
    if gpu == origin:
        return moved
    moved = marks.place(moved.clone() if moved is self else moved, gpu)
    if moved.grad_fn is not None:  # the gradient goes back the way that the tensor came
        moved.grad_fn.register_hook(lambda grads, _: None if grads[0] is None else (_to(grads[0], _named(origin)),))
    return moved


def _named(gpu: int) -> Any:
    return gpu if gpu >= 0 else marks.CPU


def _cuda(self: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    return _to(self, "cuda" if device is None else device, **kwargs)


def _pin(self: Any, device: Any = None) -> Any:
    if marks.of(self) & marks.PINNED:
        return self
    pinned = self.clone()
    marks.add(pinned, marks.PINNED)
    return pinned


def _install_legacy_types() -> None:
    """These are the likes of torch.cuda.FloatTensor."""
    dtypes: dict[Any, Any] = {}
    for name, dtype in TYPES.items():
        theirs, on_cpu = getattr(torch.cuda, name + "Tensor"), getattr(torch, name + "Tensor")
        ours = stand_in(theirs, functools.partial(_legacy_tensor, on_cpu))
        type(ours).__instancecheck__ = _is_of_legacy_type  # type: ignore[assignment]
        setattr(torch.cuda, name + "Tensor", ours)
        dtypes[ours] = dtypes[f"torch.cuda.{name}Tensor"] = dtype

    def converting(self: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if dtype is None:
            return _Base.type(self).replace("torch.", "torch.cuda." if self.is_cuda else "torch.")
        if dtype in dtypes:
            return _to(self, self.device if self.is_cuda else "cuda", dtypes[dtype])
        return _Base.type(self if isinstance(dtype, torch.dtype) else self.cpu(), dtype, *args, **kwargs)

    def defaulting(kind: Any) -> None:
        torch.set_default_device("cuda" if kind in dtypes else None)
        return torch.set_default_dtype(dtypes[kind]) if kind in dtypes else set_default(kind)  # type: ignore[no-any-return]

    set_default = torch.set_default_tensor_type
    Tensor.type, torch.set_default_tensor_type = converting, defaulting


def _is_of_legacy_type(kind: Any, item: Any) -> bool:
    return isinstance(item, Tensor) and item.is_cuda and item.dtype is kind.dtype


def _legacy_tensor(on_cpu: Any, *args: Any, device: Any = None) -> Any:
    return marks.place(on_cpu(*args), streams.index_of(device))
