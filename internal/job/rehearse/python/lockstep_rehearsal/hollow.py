"""The dispatch mode that sees every op. It passes marks from operands to results, and skips what is large.

An op is skipped if an operand is hollow, or if its result is large and does not fit the rank's allowance. Its meta
kernel then gives the shapes. Large results are hollow, and small ones are made up.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import detours, generators, marks, shapes, streams
from .marks import GPU_SHIFT, HOLLOW, LARGE, LOOSE, MADE_UP, UNREAL, allowance

_C, Tensor = torch._C, torch.Tensor
_storage_of = _C.TensorBase.untyped_storage
_is_meta = _C.TensorBase.is_meta.__get__
_ON_CPU = _C.DispatchKeySet(_C.DispatchKey.CPU)
_FAKE = _C._TorchDispatchModeKey.FAKE

# These only relabel memory, though their schemas do not say so.
_VIEWS = {"_unsafe_view", "lift_fresh", "set_", "record_stream", "is_pinned", "is_same_size", "is_set_to"}
_VIEWS |= {"unsafe_split", "unsafe_split_with_sizes", "_has_compatible_shallow_copy_type"}
# These replace all the values of what they write to.
_OVERWRITES = {"copy_", "_foreach_copy_", "fill_", "zero_", "_foreach_zero_", "normal_", "uniform_"}
# These may make a large result of one small operand.
_GROWS = {"embedding_dense_backward", "select_backward", "slice_backward", "repeat", "constant_pad_nd", "diag_embed"}
# Integers are made up as 0, but for these, where that would fail a check or divide by zero.
_ONES = {"all", "_is_all_true", "sum", "count_nonzero"}

uses_gpus = False  # the script has put a tensor on one


class _Local(threading.local):
    gpu = 0  # the index plus one of that on which C++ is making tensors


_local = _Local()


@contextlib.contextmanager
def making_on(gpu: int) -> Iterator[None]:
    """Puts what C++ makes from nothing on a GPU, or with -1 leaves it on the CPU."""
    outer, _local.gpu = _local.gpu, gpu + 1
    try:
        yield
    finally:
        _local.gpu = outer


class Op:
    """What is worked out once for each op."""

    def __init__(self, func: Any) -> None:
        self.func, self.call = func, func._op  # calling `func` would put a frame of PyTorch's on the stack
        self.name = name = func._schema.name.partition("::")[2]
        arguments, tags = func._schema.arguments, func.tags
        self.writes = [(i, a.name) for i, a in enumerate(arguments) if a.alias_info and a.alias_info.is_write]
        self.has_out = any(a.is_out for a in arguments)
        self.overwrites = name in _OVERWRITES or self.has_out or func.namespace == "fsdp"
        self.is_pointwise = torch.Tag.pointwise in tags
        self.is_random = torch.Tag.nondeterministic_seeded in tags
        self.gives_value = torch.Tag.data_dependent_output in tags
        self.shape_depends_on_values = torch.Tag.dynamic_output_shape in tags
        self.copies_shape = name.endswith("_like") or name.startswith("new_")
        self.is_composite = _has_kernel(func, "CompositeImplicitAutograd") and not _has_kernel(func, "CPU")
        self.run: Callable[[Op, Any, Any], Any] = _compute
        if self.is_composite:  # as under inference_mode; otherwise autograd has taken it apart
            self.run = functools.partial(_take_apart, func.decompose)
        elif "c10d_functional" in func.namespace or func.namespace == "_dtensor":
            self.run = functools.partial(_take_apart, functools.partial(func._handle.redispatch_boxed, _ON_CPU))
        elif func is torch.ops.aten.index.Tensor:
            self.run = _index
        elif name in ("resize_", "resize_as_"):
            self.run = _resize
        elif func.namespace in ("c10d", "profiler") or func.is_view or name in _VIEWS or torch.Tag.inplace_view in tags:
            self.run = _pass


def _has_kernel(func: Any, key: str) -> bool:
    return bool(_C._dispatch_has_kernel(func.name()) and _C._dispatch_has_kernel_for_dispatch_key(func.name(), key))


_ops: dict[int, Op] = {}


class Mode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled, so PyTorch need not wrap each call

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, kwargs = _ops.get(id(func)), kwargs or {}
        if op is None:
            if not isinstance(func, torch._ops.OpOverload):
                return _higher_order(func, args, kwargs)
            op = _ops[id(func)] = Op(func)
        if _C._get_dispatch_mode(_FAKE) is not None:  # as when DTensor works out shapes
            return op.call(*args, **_on_cpu(kwargs)[0])
        for kind in types:
            if kind.__torch_dispatch__ is not Tensor.__torch_dispatch__:
                return NotImplemented  # its own ops come back here
        return op.run(op, args, kwargs)


_inner = Mode()


def _pass(op: Op, args: Any, kwargs: Any) -> Any:
    return op.call(*args, **kwargs)


def _take_apart(kernel: Callable[..., Any], op: Op, args: Any, kwargs: Any) -> Any:
    """Runs an op's kernel, and sees the ops that it is made of."""
    kwargs, gpu = _on_cpu(kwargs)
    _C._push_on_torch_dispatch_stack(_inner)
    try:
        result = kernel(*args, **kwargs)
    finally:
        _C._pop_torch_dispatch_stack(None)
    return marks.place(result, gpu - 1) if gpu and isinstance(result, Tensor) else result


def _higher_order(func: Any, args: Any, kwargs: Any) -> Any:
    """Runs such an op as flex_attention or cond in its plain form."""
    for key in _C.DispatchKey.CompositeExplicitAutograd, _C.DispatchKey.CUDA:
        if key in func.py_kernels:
            with Mode():
                return func.py_kernels[key](*args, **kwargs)
    return func(*args, **kwargs)


def _on_cpu(kwargs: Any) -> tuple[Any, int]:
    """Returns the arguments for the CPU, and the index plus one of the GPU that they named."""
    device = kwargs.get("device")
    if kwargs.get("pin_memory"):
        kwargs = {**kwargs, "pin_memory": False}
    if device is None or device.type != "cuda":
        return kwargs, 0
    return {**kwargs, "device": marks.CPU}, streams.index_of(device) + 1


def tensors_in(items: Any) -> list[Any]:
    tensors = []
    for item in items:
        if isinstance(item, Tensor):
            tensors.append(item)
        elif isinstance(item, (list, tuple)) and item and type(item[0]) is not int:
            tensors += tensors_in(item)
    return tensors


def _compute(op: Op, args: Any, kwargs: Any) -> Any:
    global uses_gpus
    operands, gpu = tensors_in((*args, *kwargs.values()) if kwargs else args), 0
    if kwargs:
        kwargs, gpu = _on_cpu(kwargs)
    if not operands:
        gpu = gpu or _local.gpu
    unreal, large = 0, op.name in _GROWS or _may_multiply(op, operands)
    for tensor in operands:
        try:
            storage = _storage_of(tensor)
        except (NotImplementedError, RuntimeError):  # it is sparse
            unreal, gpu = unreal | marks.of(tensor) & MADE_UP, gpu or marks.gpu_of(tensor) + 1
            continue
        unreal, gpu = unreal | storage.mark & UNREAL, gpu or storage.mark >> GPU_SHIFT
        large = large or storage.nbytes() > LARGE or tensor.numel() > LARGE  # as a gradient that is expanded
    if gpu:
        uses_gpus = True
        if streams.capture is not None:
            return streams.capture.record(op.func, args, kwargs, lambda: _compute(op, args, kwargs))

    if op.copies_shape or not operands:
        unreal, large = 0, large or _may_be_large(op, args)
        large = large and not (op.name.startswith("empty") and kwargs.get("dtype") is torch.uint8)  # for a pickle
    if (large or unreal) and _stays_meta(operands, kwargs):
        return op.call(*args, **kwargs)
    if unreal and (op.gives_value or (op.shape_depends_on_values and _shape_is_unreal(op, operands))):
        marks.note_read()
        if op.gives_value and op.name != "_local_scalar_dense" and unreal & HOLLOW:
            return True  # of equal and allclose
    elif unreal & HOLLOW or (large and not op.writes):
        result = _skip(op, args, kwargs, unreal, gpu)
        if result is not NotImplemented:
            return result

    try:
        if op.is_random:
            with generators.drawing(gpu - 1, _generator_in(args, kwargs)):
                result = op.call(*args, **kwargs)
        else:
            result = op.call(*args, **kwargs)
    except NotImplementedError as error:  # an op may have no kernel for the CPU, and yet one that gives its shapes
        lacks_kernel = gpu and "from the 'CPU' backend" in str(error)
        result = _skip(op, args, kwargs, HOLLOW, gpu) if lacks_kernel or op.func.namespace != "aten" else NotImplemented
        if result is NotImplemented:
            if lacks_kernel:
                detours.give_up(error, "gpu")
            raise
        return result
    _mark(op, args, kwargs, result, (MADE_UP if unreal else 0) | gpu << GPU_SHIFT, bool(operands))
    return result


def _generator_in(args: Any, kwargs: Any) -> Any:
    return next((arg for arg in (*args, *kwargs.values()) if isinstance(arg, _C.Generator)), None)


def _stays_meta(operands: list[Any], kwargs: Any) -> bool:
    device = kwargs.get("device")
    return any(map(_is_meta, operands)) if device is None else bool(device == shapes.META)


def _may_multiply(op: Op, operands: list[Any]) -> bool:
    """Reports whether small operands may give a very large result, as a row and a column do."""
    if not 1 < len(operands) <= 3 or op.writes:
        return False
    *_, second, first = sorted(map(Tensor.numel, operands))
    if first * second * 4 <= marks.LARGE_INTEGERS or any(tensor.is_nested for tensor in operands):
        return False
    return not op.is_pointwise or any(tensor.shape != operands[0].shape for tensor in operands)


def _may_be_large(op: Op, args: Any) -> bool:
    """Spares most calls of a factory the asking of its meta kernel."""
    if op.name.endswith("_like"):
        return bool(args[0].numel() * 16 > LARGE)
    shape = next((arg for arg in args if isinstance(arg, list)), None)
    return op.name != "scalar_tensor" and (shape is None or math.prod(shape) * 16 > LARGE)


def _shape_is_unreal(op: Op, operands: list[Any]) -> bool:
    if op.name == "index":  # only a mask decides how many elements come out
        return any(_is_mask(t) and marks.of(t) & UNREAL for t in operands[1:])
    return op.name != "masked_select" or bool(marks.of(operands[1]) & UNREAL)


def _written(op: Op, args: Any, kwargs: Any) -> list[Any]:
    return tensors_in([args[i] if i < len(args) else kwargs.get(name) for i, name in op.writes])


def _mark(op: Op, args: Any, kwargs: Any, result: Any, mark: int, has_operands: bool) -> None:
    """Marks what an op has really computed."""
    if op.writes:
        for tensor in _written(op, args, kwargs):
            _mark_written(op, tensor, args, mark)
    if not has_operands and uses_gpus and not mark:
        mark = LOOSE
    for tensor in (result,) if type(result) is Tensor else tensors_in((result,)):
        if tensor.layout is not torch.strided:
            marks.add(marks.place(tensor, (mark >> GPU_SHIFT) - 1), mark & MADE_UP)
        elif not (op.writes and any(tensor is t for t in _written(op, args, kwargs))):
            storage = _storage_of(tensor)
            if mark:
                storage.mark |= mark & ~(-1 << GPU_SHIFT) if storage.mark >> GPU_SHIFT else mark
            if marks.is_large(storage.nbytes(), tensor.dtype) and not _is_meta(tensor):
                allowance.charge(storage)
    if op.name == "_pack_padded_sequence":  # whose sizes of batches are always on the CPU
        marks.place(result[1], -1)


def _mark_written(op: Op, tensor: Any, args: Any, mark: int) -> None:
    if tensor.layout is not torch.strided:
        return
    storage = _storage_of(tensor)
    if storage.mark & LOOSE and mark >> GPU_SHIFT:
        marks.place(tensor, (mark >> GPU_SHIFT) - 1)
    if storage.mark & MADE_UP and op.name in _OVERWRITES and _fills(tensor, storage):
        sources = tensors_in(args[1:])
        if not any(marks.of(source) & UNREAL for source in sources):
            storage.mark &= ~MADE_UP
            return
    storage.mark |= mark & MADE_UP


def _fills(tensor: Any, storage: Any) -> bool:
    return bool(tensor.numel() * tensor.element_size() >= storage.nbytes())


def _skip(op: Op, args: Any, kwargs: Any, unreal: int, gpu: int) -> Any:
    """Returns an op's result without computing it, or NotImplemented if it is to be computed after all."""
    returns = op.func._schema.returns
    prediction = None
    if (op.has_out and returns) or not op.writes or any(r.alias_info is None for r in returns):
        try:
            prediction = shapes.predict(op, args, kwargs)
        except Exception:  # it has no meta kernel, or its real one will say what is wrong
            return NotImplemented
    if not unreal & HOLLOW:
        size = sum(shape.bytes for shape in shapes.within(prediction) if marks.is_large(shape.bytes, shape.dtype))
        if not size or allowance.admits(size):
            return NotImplemented
    if not op.writes:
        return shapes.mapped(lambda item: _make(op, item, gpu), prediction)

    written = _written(op, args, kwargs)
    for tensor, shape in zip(written, shapes.within(prediction) if op.has_out else (), strict=False):
        if tensor.shape != shape.sizes:
            tensor.set_(_make(op, shape, gpu))
    for tensor in written:
        _spoil(op, tensor, gpu)
    if any(r.alias_info is None for r in returns):
        return shapes.mapped(lambda item: _make(op, item, gpu), prediction)
    return None if not returns else written[0] if len(returns) == 1 else tuple(written)


def _make(op: Op, shape: Any, gpu: int) -> Any:
    if not isinstance(shape, shapes.Shape):
        return shape
    if shape.bytes > LARGE:
        tensor = marks.hollow_tensor(*shape)
    else:
        tensor = torch.ops.aten.empty_strided.default(shape.sizes, shape.stride, dtype=shape.dtype, device=marks.CPU)
        marks.make_up(tensor, 1 if op.name in _ONES else None)
    _storage_of(tensor).mark |= gpu << GPU_SHIFT if gpu else LOOSE * op.name.startswith(("empty", "zeros"))
    return tensor


def _spoil(op: Op, tensor: Any, gpu: int) -> None:
    """Marks a tensor that a skipped op would have written to."""
    storage = _storage_of(tensor)
    if storage.mark & LOOSE and gpu:
        marks.place(tensor, gpu - 1)
    if storage.mark & HOLLOW:
        return
    if op.overwrites and storage.nbytes() > LARGE and _fills(tensor, storage):
        storage.mark |= HOLLOW
    elif op.overwrites:
        marks.make_up(tensor)
    else:
        storage.mark |= MADE_UP


def _index(op: Op, args: Any, kwargs: Any) -> Any:
    """Turns masks into indices, since only then does the meta kernel know how much of a large tensor they select."""
    tensor, indices = args
    if not marks.of(tensor) & HOLLOW or not any(map(_is_mask, indices)):
        return _compute(op, args, kwargs)
    with Mode():
        return op.call(tensor, [i for index in indices for i in (index.nonzero().T if _is_mask(index) else [index])])


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype is torch.bool


def _resize(op: Op, args: Any, kwargs: Any) -> Any:
    tensor, sizes = args[0], args[1].shape if op.name == "resize_as_" else args[1]
    size, mark = math.prod(sizes) * tensor.element_size(), marks.of(tensor)
    if mark & HOLLOW and size + tensor.storage_offset() * tensor.element_size() > _storage_of(tensor).nbytes():
        tensor.set_(marks.hollow_storage(size))
        _storage_of(tensor).mark = mark
    return op.call(*args, **kwargs)


def start_thread(function: Callable[[], None]) -> None:
    """Starts a thread such as PyTorch's own, which the script does not see."""

    def run() -> None:
        _C._push_on_torch_dispatch_stack(Mode())
        try:
            function()
        finally:
            _C._pop_torch_dispatch_stack(None)

    _thread.start_new_thread(run, ())


def install() -> None:
    registry, find_rule = torch._library.simple_registry, torch._library.simple_registry.find_torch_dispatch_rule
    # PyTorch looks for a user's rule before each op, and there are none for this mode.
    registry.find_torch_dispatch_rule = lambda op, kind: None if kind is Mode else find_rule(op, kind)

    # A mode holds for one thread, so each of the script's gets its own.
    bootstrap = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def in_mode(self: Any) -> None:
        _C._push_on_torch_dispatch_stack(Mode())
        try:
            bootstrap(self)
        finally:
            _C._pop_torch_dispatch_stack(None)

    threading.Thread._bootstrap_inner = in_mode  # type: ignore[attr-defined]
