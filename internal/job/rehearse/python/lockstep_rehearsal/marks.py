"""What a rehearsal knows of a tensor. Every tensor is really on the CPU.

A mark is a number on the tensor's storage, so that all views share it. It holds flags, and the GPU that the tensor
is supposed to be on.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage

from . import link, standing

HOLLOW = 1  # it has a shape, and no values
MADE_UP = 2  # its values derive from a hollow tensor's
LOOSE = 4  # C++ made it like some other tensor, so it is on the GPU of the first that is written to it
PINNED = 8
UNREAL = HOLLOW | MADE_UP
GPU_SHIFT = 8  # above this is the GPU's index plus one, or 0

# A tensor of more bytes than this is large. Integers are often indices or counts that steer the script.
LARGE = 64 << 10
LARGE_INTEGERS = 16 << 20

CPU = torch.device("cpu")
empty = torch.empty  # PyTorch's own
plain = torch._C._DisableTorchDispatch
_storage_of = torch._C.TensorBase.untyped_storage
_functorch = torch._C._functorch
_SPARSE = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)
_ORDINARY = (torch.Tensor, torch.nn.Parameter)
_MOST_READS = 200
_MAP_NORESERVE = 0x4000


def storages(tensor: Any) -> Iterator[Any]:
    """Yields the storages that hold a tensor's values: for a DTensor, that of its shard."""
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        if tensor.layout in _SPARSE:
            with plain():
                tensor = tensor._values() if tensor.is_sparse else tensor.values()
        inner = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else None
        storage = _storage_of(tensor) if inner is None and torch._C._has_storage(tensor) else None
    if storage is not None:
        yield storage
    for name in inner or ():
        if isinstance(getattr(tensor, name), torch.Tensor):
            yield from storages(getattr(tensor, name))


def of(tensor: Any) -> int:
    if type(tensor) in _ORDINARY:
        try:
            return _storage_of(tensor).mark  # type: ignore[no-any-return]
        except (NotImplementedError, RuntimeError):  # it is sparse, or functorch wraps it
            pass
    return next((storage.mark for storage in storages(tensor)), 0)


def add(tensor: Any, flags: int) -> None:
    for storage in storages(tensor):
        storage.mark |= flags


def gpu_of(tensor: Any) -> int:
    """Returns the index of a tensor's GPU, or -1."""
    return (of(tensor) >> GPU_SHIFT) - 1


def place(tensor: Any, gpu: int) -> Any:
    for storage in storages(tensor):
        storage.mark = storage.mark & UNREAL | gpu + 1 << GPU_SHIFT
    return tensor


def is_large(size: int, dtype: Any) -> bool:
    return size > LARGE and (size > LARGE_INTEGERS or dtype.is_floating_point or dtype.is_complex)


class Allowance:
    """The bytes of large tensors that a rank may hold for real. After the first that does not fit, none does."""

    def __init__(self) -> None:
        self.left = 0
        self.spent = False

    def admits(self, size: int) -> bool:
        if size > self.left and not self.spent:
            self.spent = True
            link.send({"hollow": standing.line_at(sys._getframe())})
        return not self.spent

    def charge(self, storage: Any) -> None:
        size = storage.nbytes()
        self.admits(size)
        self.left -= size
        weakref.finalize(storage, self._refund, size).atexit = False  # type: ignore[misc]

    def _refund(self, size: int) -> None:
        self.left += size


allowance = Allowance()


class _Void:
    """Addresses that read as zeros, and take no memory. Each hollow tensor has its own, since programs compare them."""

    def __init__(self) -> None:
        self._size, self._next = 1 << 44, 0
        while True:
            try:
                self._map = mmap.mmap(-1, self._size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
                break
            except OSError:  # the system limits addresses
                self._size //= 2
        self._map.madvise(mmap.MADV_DONTDUMP)
        self._start = ctypes.addressof(ctypes.c_char.from_buffer(self._map))

    def storage(self, size: int) -> Any:
        if size > self._size:
            raise MemoryError(f"the system allows too few addresses for a hollow tensor of {size} bytes")
        at = self._next if self._next + size <= self._size else 0
        self._next = at + size + 63 & ~63
        storage = torch._C._construct_storage_from_data_pointer(self._start + at, CPU, size)
        storage.mark = HOLLOW
        return storage


hollow_storage = _Void().storage


def hollow_tensor(shape: Sequence[int], stride: Sequence[int], dtype: Any, size: int) -> Any:
    return empty(0, dtype=dtype, device=CPU).set_(hollow_storage(size), 0, shape, stride)


def make_up(tensor: Any, value: int | None = None) -> None:
    """Fills a real tensor with what seldom stops a script: ones, or for integers zeros, which are valid indices."""
    with plain():
        tensor.data.fill_(int(tensor.is_floating_point() or tensor.is_complex()) if value is None else value)
    add(tensor, MADE_UP)


_lines_read: set[str] = set()


def note_read() -> None:
    """Tells that the script is reading a made-up value."""
    line = standing.line_at(sys._getframe())
    if line not in _lines_read and len(_lines_read) < _MOST_READS:
        _lines_read.add(line)
        link.send({"read": line})


def install(real_bytes: int) -> None:
    allowance.left = real_bytes
    storage = torch.UntypedStorage
    storage.mark = 0
    resize, clone, share, new_shared = storage.resize_, storage.clone, storage.share_memory_, storage._new_shared

    def resizing(self: Any, size: int) -> Any:
        if not self.mark & HOLLOW or self.resizable():
            return resize(self, size)
        self.size = self.nbytes = lambda: size  # FSDP frees its parameters so, and checks that it has
        return self

    def cloning(self: Any) -> Any:
        with plain():
            copy = hollow_storage(self.nbytes()) if self.mark & HOLLOW else clone(self)
        copy.mark = self.mark
        return copy

    def making_shared(size: int, **options: Any) -> Any:
        fits = size <= LARGE_INTEGERS or allowance.admits(size)
        return new_shared(size, **options) if fits else hollow_storage(size)

    storage.resize_, storage.clone, storage._new_shared = resizing, cloning, staticmethod(making_shared)
    storage.share_memory_ = lambda self, *args, **kwargs: self if self.mark & HOLLOW else share(self, *args, **kwargs)
    ForkingPickler.register(storage, _sending)
    for name in "tolist", "numpy":  # no op stands for these
        setattr(torch.Tensor, name, _reading(getattr(torch.Tensor, name)))


def _sending(storage: Any) -> Any:
    """What is hollow or made up stays so as it comes from a data loader's worker."""
    if not storage.mark & UNREAL or get_spawning_popen():  # a process that is not forked knows no marks
        return reduce_storage(storage)
    if storage.mark & HOLLOW:
        return _received, (storage.mark, None, (storage.nbytes(),))
    return _received, (storage.mark, *reduce_storage(storage))


def _received(mark: int, rebuild: Callable[..., Any] | None, args: Any) -> Any:
    storage = (rebuild or hollow_storage)(*args)
    storage.mark = mark
    return storage


def _reading(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def reading(self: Any, *args: Any, **kwargs: Any) -> Any:
        if of(self) & UNREAL:
            note_read()
        return method(self, *args, **kwargs)

    return reading
