"""Checkpoints. A large tensor that does not fit is loaded hollow and unread, and a hollow one takes no room."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import math
import os
import struct
from typing import Any

import torch
from torch.distributed.checkpoint._state_dict_stager import StateDictStager

from . import devices, marks, streams

_serialization = torch.serialization
_load, _Reader, _Writer = torch.load, torch._C.PyTorchFileReader, torch._C.PyTorchFileWriter
_NAMES = {
    "F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2", "I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8", "U8": "uint8",
    "U16": "uint16", "U32": "uint32", "U64": "uint64", "BOOL": "bool", "C64": "complex64",
}  # fmt: skip
_DTYPES = {name: getattr(torch, dtype) for name, dtype in _NAMES.items()}
# This stands for the values in what torch.save writes, so only a rehearsal can load that.
_STUB = "a hollow tensor of `serialize rehearse`"
_LENGTH = struct.Struct("<Q")


def _is_left_out(size: int, dtype: Any) -> bool:
    return marks.is_large(size, dtype) and not marks.allowance.admits(size)


class _SparingReader(_Reader):  # type: ignore[misc, valid-type]
    """Leaves a large record unread until its type is known, which is when a tensor is first laid over it."""

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Any:
        read = functools.partial(super().get_storage_from_record, name, size, kind)
        if kind is not torch.UntypedStorage or size <= marks.LARGE:
            return read()
        with marks.plain():
            tensor = marks.hollow_tensor([size], [1], torch.uint8, size)
        if self.get_record_size(name) != len(_STUB):
            tensor.untyped_storage().unread = read
        return tensor


def _settle(typed: Any) -> None:
    storage = typed._untyped_storage
    read = vars(storage).pop("unread", None)
    if read is not None and not _is_left_out(storage.nbytes(), typed.dtype):
        typed._untyped_storage = real = read().untyped_storage()
        real.mark = storage.mark & ~marks.HOLLOW
        if marks.is_large(real.nbytes(), typed.dtype):
            marks.allowance.charge(real)


class _SparingWriter(_Writer):  # type: ignore[misc, valid-type]
    def write_record(self, name: str, data: Any, size: int) -> None:
        if getattr(data, "mark", 0) & marks.HOLLOW and size > marks.LARGE:
            data, size = _STUB, len(_STUB)
        super().write_record(name, data, size)


def _location(storage: Any) -> str | None:
    gpu = (getattr(storage, "mark", 0) >> marks.GPU_SHIFT) - 1
    return f"cuda:{gpu}" if gpu >= 0 else None


def _restore(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    storage.mark = storage.mark & marks.UNREAL | devices.gpu_in(location) + 1 << marks.GPU_SHIFT
    return storage


class SafeOpen:
    """Stands in for safetensors.safe_open, which maps the whole file into memory."""

    def __init__(self, filename: Any, device: Any) -> None:
        self._path, self._device = os.fspath(filename), "cpu" if device is None else device
        with open(self._path, "rb") as file:
            (length,) = _LENGTH.unpack(file.read(_LENGTH.size))
            self._entries, self._start = json.loads(file.read(length)), _LENGTH.size + length
        self._metadata = self._entries.pop("__metadata__", None)

    def __enter__(self) -> SafeOpen:
        return self

    def __exit__(self, *error: Any) -> None:
        pass

    def metadata(self) -> Any:
        return self._metadata

    def keys(self) -> list[str]:
        return sorted(self._entries)

    def offset_keys(self) -> list[str]:
        return sorted(self._entries, key=lambda name: self._entries[name]["data_offsets"])

    def get_slice(self, name: str) -> _Slice:
        return _Slice(self, name, self._entries[name])

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self.offset_keys()}

    def get_tensor(self, name: str) -> Any:
        entry = self._entries[name]
        (start, end), shape, dtype = entry["data_offsets"], entry["shape"], _DTYPES[entry["dtype"]]
        with marks.plain():
            if _is_left_out(end - start, dtype):
                tensor = marks.hollow_tensor([math.prod(shape)], [1], dtype, end - start)
            else:
                tensor = marks.empty(end - start, dtype=torch.uint8, device=marks.CPU)
                with open(self._path, "rb") as file:
                    file.seek(self._start + start)
                    file.readinto(tensor.numpy())
                if marks.is_large(end - start, dtype):
                    marks.allowance.charge(tensor.untyped_storage())
            return marks.place(tensor.view(dtype).view(shape), max(-1, devices.gpu_in(self._device)))


class _Slice:
    def __init__(self, file: SafeOpen, name: str, entry: dict[str, Any]) -> None:
        self._file, self._name, self._entry = file, name, entry

    def get_shape(self) -> list[int]:
        return list(self._entry["shape"])

    def get_dtype(self) -> str:
        return str(self._entry["dtype"])

    def __getitem__(self, index: Any) -> Any:
        return self._file.get_tensor(self._name)[index].contiguous()


def _save_with_holes(tensors: dict[str, Any], filename: Any, metadata: Any) -> None:
    names, entries, at = {dtype: name for name, dtype in _DTYPES.items()}, {}, 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
        entries[name] = {"dtype": names[tensor.dtype], "shape": tensor.shape, "data_offsets": [at, at + tensor.nbytes]}
        at += tensor.nbytes
    header = json.dumps({**entries, **({"__metadata__": metadata} if metadata else {})}).encode()
    header += b" " * (-len(header) % 8)
    with open(filename, "wb") as file, marks.plain():
        start = file.write(_LENGTH.pack(len(header)) + header)
        file.truncate(start + at)
        for name, entry in entries.items():
            if not marks.of(tensors[name]) & marks.HOLLOW:
                file.seek(start + entry["data_offsets"][0])
                file.write(torch._C.TensorBase.numpy(tensors[name].detach().reshape(-1).view(torch.uint8)))


def _install_safetensors() -> None:
    package = importlib.import_module("safetensors")
    open_it = package.safe_open

    def opening(filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
        if framework not in ("pt", "torch", "pytorch"):
            return open_it(filename, framework, device, **options)
        open_it(filename, "numpy")  # which says what is wrong with a file
        return SafeOpen(filename, device)

    package.safe_open = opening  # type: ignore[attr-defined]
    for_torch = importlib.import_module("safetensors.torch")
    save_file = for_torch.save_file

    def saving(tensors: dict[str, Any], filename: Any, metadata: Any = None, **options: Any) -> None:
        if any(marks.of(tensor) & marks.HOLLOW for tensor in tensors.values()):
            _save_with_holes(tensors, filename, metadata)
        else:
            save_file(tensors, filename, metadata, **options)

    for_torch.safe_open, for_torch.save_file = opening, saving  # type: ignore[attr-defined]


def _install_staging() -> None:
    """A save in the background first copies each tensor, and shared memory is taken even if it is never written."""
    stage = StateDictStager._stage_untyped_storage

    def staging(self: Any, storage: Any, *args: Any, **kwargs: Any) -> Any:
        if storage.mark & marks.HOLLOW:
            return marks.hollow_storage(storage.nbytes())
        return stage(self, storage, *args, **kwargs)

    StateDictStager._stage_untyped_storage = staging


def install() -> None:
    rebuild = torch._utils._rebuild_tensor

    @functools.wraps(rebuild)
    def rebuilding(storage: Any, *args: Any) -> Any:
        _settle(storage)
        return rebuild(storage, *args)

    @functools.wraps(_load)
    def loading(*args: Any, **kwargs: Any) -> Any:
        return _load(*args, **{**kwargs, "mmap": False})

    torch._utils._rebuild_tensor, torch.load = rebuilding, loading
    torch._C.PyTorchFileReader, torch._C.PyTorchFileWriter = _SparingReader, _SparingWriter
    _serialization.register_package(1, _location, _restore)
    torch.UntypedStorage.cuda = lambda self, device=None, **_: _restore(self, f"cuda:{streams.index_of(device)}")
    _install_staging()
    if importlib.util.find_spec("safetensors"):
        _install_safetensors()
